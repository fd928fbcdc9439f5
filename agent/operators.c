/* The other ways in that an allocator's library may have: C++'s operators, and C functions that glibc builds on
 * malloc. Such a library's own versions would go around the hooks. */
#include "agent.h"

#include <errno.h>
#include <string.h>

/* The original is called only when memory has run out, since it knows how to throw. */
#define DEFINE_NEW(name, allocation)                             \
    static void *(*original_##name)(size_t, size_t, void *);     \
    static void *name(size_t size, size_t second, void *third) { \
        void *block = allocation;                                \
        return block ? block : original_##name(size, second, third); \
    }

DEFINE_NEW(plain_new, HOOKS.malloc(size))
DEFINE_NEW(nothrow_new, HOOKS.malloc(size))
DEFINE_NEW(aligned_new, HOOKS.memalign(second, size))
DEFINE_NEW(aligned_nothrow_new, HOOKS.memalign(second, size))

static void *resize_array(void *block, size_t count, size_t each) {
    size_t size;
    if (!__builtin_mul_overflow(count, each, &size)) return HOOKS.realloc(block, size);
    errno = ENOMEM;
    return NULL;
}

static char *copy_start_of_text(const char *text, size_t max_length) {
    size_t length = strnlen(text, max_length);
    char *copy = HOOKS.malloc(length + 1);
    if (copy) ((char *)memcpy(copy, text, length))[length] = '\0';
    return copy;
}

static char *copy_text(const char *text) {
    return copy_start_of_text(text, SIZE_MAX);
}

static const struct {
    const char *name;
    void *hook, *original;
} ALLOCATING[] = {
    {"_Znwm", plain_new, &original_plain_new},
    {"_Znam", plain_new, &original_plain_new},
    {"_ZnwmRKSt9nothrow_t", nothrow_new, &original_nothrow_new},
    {"_ZnamRKSt9nothrow_t", nothrow_new, &original_nothrow_new},
    {"_ZnwmSt11align_val_t", aligned_new, &original_aligned_new},
    {"_ZnamSt11align_val_t", aligned_new, &original_aligned_new},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", aligned_nothrow_new, &original_aligned_nothrow_new},
    {"_ZnamSt11align_val_tRKSt9nothrow_t", aligned_nothrow_new, &original_aligned_nothrow_new},
    {"reallocarray", resize_array, NULL},
    {"strdup", copy_text, NULL},
    {"strndup", copy_start_of_text, NULL},
};

/* Each takes the block first, and `free` needs no more. */
static const char *const FREEING[] = {
    "_ZdlPv", "_ZdlPvm", "_ZdlPvRKSt9nothrow_t", "_ZdlPvSt11align_val_t", "_ZdlPvmSt11align_val_t",
    "_ZdlPvSt11align_val_tRKSt9nothrow_t",
    "_ZdaPv", "_ZdaPvm", "_ZdaPvRKSt9nothrow_t", "_ZdaPvSt11align_val_t", "_ZdaPvmSt11align_val_t",
    "_ZdaPvSt11align_val_tRKSt9nothrow_t",
    "cfree", "free_sized", "free_aligned_sized",
};

#define COUNT(array) (sizeof(array) / sizeof *(array))
_Static_assert(COUNT(ALLOCATING) + COUNT(FREEING) <= MAX_OPERATORS, "the caller has room for all");

/* Gives their number. */
size_t operators_list(const struct module *definer, struct redirection *into) {
    size_t count = 0;
    for (size_t index = 0; index < COUNT(FREEING); index++) {
        into[count++] = (struct redirection){find_in(definer, FREEING[index]), HOOKS.free};
    }
    for (size_t index = 0; index < COUNT(ALLOCATING); index++) {
        void *original = find_in(definer, ALLOCATING[index].name);
        if (original && ALLOCATING[index].original) memcpy(ALLOCATING[index].original, &original, sizeof original);
        into[count++] = (struct redirection){original, ALLOCATING[index].hook};
    }
    return count;
}
