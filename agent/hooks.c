/* malloc and its relatives. Each has the recorder's fast path, and leaves the rest to the recorder itself. */
#include "agent.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

/* As in recorder/src/filter.rs. */
#define MULTIPLIER 0x9e3779b1U

#define SLOW __attribute__((noinline, cold))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* A new thread stops at its first allocation. */
static THREAD_LOCAL struct countdown countdown;
/* A signal handler may allocate, and so may an allocator. */
static THREAD_LOCAL enum { IN_PROGRAM, IN_RECORDER, IN_ALLOCATOR } place;

/* Counts an allocation, unless it ends the countdown. On x86-64, the compiler would take two more instructions. */
static inline bool passes(size_t size) {
    uint64_t charge = size + heaplens_surcharge;
    bool has_ended;
#ifdef __x86_64__
    __asm__("subq %2, %0" : "+m"(countdown.left), "=@ccb"(has_ended) : "r"(charge));
#else
    has_ended = __builtin_sub_overflow(countdown.left, charge, &countdown.left);
#endif
    if (__builtin_expect(has_ended, false)) countdown.left += charge;
    return !has_ended;
}

static inline bool may_be_recorded(const void *block) {
    return __builtin_expect(heaplens_filter[(uint32_t)(uintptr_t)block * MULTIPLIER >> 12] != 0, false);
}

struct call {
    void *(*function)(uintptr_t, uintptr_t, uintptr_t);
    uintptr_t arguments[3];
};

static void *perform(void *context) {
    const struct call *call = context;
    __typeof__(place) before = place;
    if (before == IN_RECORDER) place = IN_ALLOCATOR;
    void *block = call->function(call->arguments[0], call->arguments[1], call->arguments[2]);
    place = before;
    return block;
}

/* The function comes last, so that a hook's arguments stay in their registers. */
SLOW static void *allocate(uintptr_t first, uintptr_t second, uintptr_t third, void *old, size_t size, void *function) {
    struct call call = {function, {first, second, third}};
    if (place != IN_PROGRAM) return call.function(first, second, third);
    place = IN_RECORDER;
    start_if_preloaded();
    void *block = heaplens_allocate(&countdown, perform, &call, old, size);
    place = IN_PROGRAM;
    return block;
}

SLOW static void forget(void *block) {
    __typeof__(place) before = place;
    if (before == IN_RECORDER) return;
    place = IN_RECORDER;
    heaplens_forget(before == IN_PROGRAM ? &countdown : NULL, block);
    place = before;
}

void hooks_aside(void (*work)(void)) {
    __typeof__(place) before = place;
    place = IN_RECORDER;
    work();
    /* What the thread was given before may no longer hold. */
    countdown = (struct countdown){0, countdown.given - countdown.left};
    place = before;
}

static void catch_up(void) {
    heaplens_catch_up(&countdown);
}

void hooks_after_fork(void) {
    hooks_aside(catch_up);
}

SLOW static void *malloc_slowly(size_t size) {
    return allocate(size, 0, 0, NULL, size, next.malloc);
}

static void *hook_malloc(size_t size) {
    return passes(size) ? next.malloc(size) : malloc_slowly(size);
}

SLOW static void free_slowly(void *block) {
    forget(block);
    next.free(block);
}

static void hook_free(void *block) {
    if (may_be_recorded(block)) return free_slowly(block);
    next.free(block);
}

static void *hook_calloc(size_t count, size_t each) {
    size_t size = count * each;
    return passes(size) ? next.calloc(count, each) : allocate(count, each, 0, NULL, size, next.calloc);
}

static void *hook_realloc(void *block, size_t size) {
    if (!may_be_recorded(block) && passes(size)) return next.realloc(block, size);
    /* This frees it, and the null that comes back is no failure. */
    if (size == 0 && block) forget(block);
    return allocate((uintptr_t)block, size, 0, block, size, next.realloc);
}

static void *hook_memalign(size_t alignment, size_t size) {
    return passes(size) ? next.memalign(alignment, size) : allocate(alignment, size, 0, NULL, size, next.memalign);
}

static void *hook_aligned_alloc(size_t alignment, size_t size) {
    if (passes(size)) return next.aligned_alloc(alignment, size);
    return allocate(alignment, size, 0, NULL, size, next.aligned_alloc);
}

static void *block_of_posix_memalign(int *error, size_t alignment, size_t size) {
    void *block = NULL;
    *error = next.posix_memalign(&block, alignment, size);
    return *error ? NULL : block;
}

static int hook_posix_memalign(void **result, size_t alignment, size_t size) {
    if (passes(size)) return next.posix_memalign(result, alignment, size);
    int error;
    void *block = allocate((uintptr_t)&error, alignment, size, NULL, size, block_of_posix_memalign);
    if (!error) *result = block;
    return error;
}

static void *hook_valloc(size_t size) {
    return passes(size) ? next.valloc(size) : allocate(size, 0, 0, NULL, size, next.valloc);
}

static void *hook_pvalloc(size_t size) {
    return passes(size) ? next.pvalloc(size) : allocate(size, 0, 0, NULL, size, next.pvalloc);
}

static void *hook_mallocx(size_t size, int flags) {
    return passes(size) ? next.mallocx(size, flags) : allocate(size, flags, 0, NULL, size, next.mallocx);
}

static void *hook_rallocx(void *block, size_t size, int flags) {
    if (!may_be_recorded(block) && passes(size)) return next.rallocx(block, size, flags);
    return allocate((uintptr_t)block, size, flags, block, size, next.rallocx);
}

static void *as_it_is(void *block) {
    return block;
}

/* For a block that has been allocated or resized already. */
static void count_block(void *block, size_t size) {
    if (may_be_recorded(block) || !passes(size)) allocate((uintptr_t)block, 0, 0, block, size, as_it_is);
}

static size_t hook_xallocx(void *block, size_t size, size_t extra, int flags) {
    size_t before = next.malloc_usable_size(block), after = next.xallocx(block, size, extra, flags);
    if (after != before) count_block(block, after);
    return after;
}

static void hook_dallocx(void *block, int flags) {
    if (may_be_recorded(block)) forget(block);
    next.dallocx(block, flags);
}

static void hook_sdallocx(void *block, size_t size, int flags) {
    if (may_be_recorded(block)) forget(block);
    next.sdallocx(block, size, flags);
}

const struct allocator HOOKS = {
    .free = hook_free, .malloc = hook_malloc, .calloc = hook_calloc, .realloc = hook_realloc,
    .memalign = hook_memalign, .aligned_alloc = hook_aligned_alloc, .posix_memalign = hook_posix_memalign,
    .valloc = hook_valloc, .pvalloc = hook_pvalloc, .mallocx = hook_mallocx, .rallocx = hook_rallocx,
    .xallocx = hook_xallocx, .dallocx = hook_dallocx, .sdallocx = hook_sdallocx,
};

#define EXPORT_HOOK(name) EXPORT __typeof__(name) name __attribute__((alias("hook_" #name)));
EXPORT_HOOK(free)
EXPORT_HOOK(malloc)
EXPORT_HOOK(calloc)
EXPORT_HOOK(realloc)
EXPORT_HOOK(memalign)
EXPORT_HOOK(aligned_alloc)
EXPORT_HOOK(posix_memalign)
EXPORT_HOOK(valloc)
EXPORT_HOOK(pvalloc)

/* The linker exports these under jemalloc's names, if it adds jemalloc. */
#define OFFER_HOOK(name) EXPORT __typeof__(hook_##name) heaplens_hook_##name __attribute__((alias("hook_" #name)));
OFFER_HOOK(mallocx)
OFFER_HOOK(rallocx)
OFFER_HOOK(xallocx)
OFFER_HOOK(dallocx)
OFFER_HOOK(sdallocx)

static struct allocator unchecked;

static void *checked(void *block) {
    if (may_be_recorded(block)) forget(block);
    return block;
}

static void *checked_malloc(size_t size) {
    return checked(unchecked.malloc(size));
}

static void *checked_calloc(size_t count, size_t each) {
    return checked(unchecked.calloc(count, each));
}

static void *checked_realloc(void *block, size_t size) {
    return checked(unchecked.realloc(block, size));
}

/* A program that has been running may have copied the address of `free`, and those calls are not seen. Such a
 * block is forgotten when its address is given out again. */
void hooks_check_results(void) {
    unchecked = next;
    next.malloc = checked_malloc;
    next.calloc = checked_calloc;
    next.realloc = checked_realloc;
}

static void after_allocation(void *unused, int function, void *block) {
    (void)unused, (void)function;
    if (block) count_block(block, next.malloc_usable_size(block));
}

static void before_free(void *unused, int function, void *block) {
    (void)unused, (void)function;
    checked(block);
}

/* A jemalloc that is built into the program is called directly, and only it can tell of the calls. */
bool hooks_install_in_jemalloc(void) {
    void *hooks[] = {after_allocation, before_free, after_allocation, NULL}, *handle;
    size_t size = sizeof handle;
    return next.mallctl && next.mallctl("experimental.hooks.install", &handle, &size, hooks, sizeof hooks) == 0;
}
