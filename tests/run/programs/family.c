/* Holds 16 MiB from each function of the malloc family, and checks what each promises. With an argument, it leaves
 * out what some allocators get wrong by themselves. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE (16 << 20)
void *volatile last;
volatile size_t too_much = SIZE_MAX / 2;

static void *by_posix(size_t alignment, size_t size) {
    void *block;
    return posix_memalign(&block, alignment, size) == 0 ? block : NULL;
}

#define HOLD(name, alignment, call)                                  \
    __attribute__((noinline)) void with_##name(size_t size) {        \
        last = call;                                                 \
        assert(last && (uintptr_t)last % (alignment) == 0);          \
        assert(malloc_usable_size(last) >= size);                    \
        ((char *)last)[malloc_usable_size(last) - 1] = 1;            \
    }
HOLD(malloc, 16, malloc(size))
HOLD(calloc, 16, calloc(size, 1))
HOLD(realloc, 16, realloc(strdup("from libc"), size))
HOLD(reallocarray, 16, reallocarray(NULL, size, 1))
HOLD(posix_memalign, 256, by_posix(256, size))
HOLD(aligned_alloc, 64, aligned_alloc(64, size))
HOLD(memalign, 8192, memalign(8192, size))
HOLD(valloc, getpagesize(), valloc(size))
HOLD(pvalloc, getpagesize(), pvalloc(size))

int main(int argc, char **argv) {
    (void)argv;
    void (*const each[])(size_t) = {with_malloc,       with_calloc,         with_realloc,
                                    with_reallocarray, with_posix_memalign, with_aligned_alloc,
                                    with_memalign,     with_valloc,         with_pvalloc};
    for (size_t index = 0; index < sizeof each / sizeof *each; index++) {
        for (size_t size = argc > 1 ? SIZE : 64; size <= SIZE; size *= 2) {
            each[index](size);
            free(last);
        }
        each[index](SIZE);
    }
    if (argc > 1) return 0;
    assert(!(last = malloc(too_much)) && errno == ENOMEM);
    assert(!(last = calloc(too_much, 4)) && !(last = reallocarray(NULL, too_much, 4)));
    assert(!by_posix(3, 8) && malloc_usable_size(NULL) == 0);
    assert((last = malloc(0)) && !(last = realloc(last, 0)));
}
