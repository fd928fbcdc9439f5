/* Finds the allocator that the hooks stand in front of, leads its callers to the hooks, and describes it. */
#include "agent.h"

#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

/* In the order of `struct allocator`. */
#define FUNCTIONS(each)                                                                                      \
    each(free) each(malloc) each(calloc) each(realloc) each(memalign) each(aligned_alloc) each(posix_memalign) \
    each(valloc) each(pvalloc) each(malloc_usable_size) each(mallctl) each(mallocx) each(rallocx) each(xallocx) \
    each(dallocx) each(sdallocx)
#define FUNCTION_COUNT (sizeof(struct allocator) / sizeof(void *))

#define NAME(name) #name,
static const char *const NAMES[FUNCTION_COUNT] = {FUNCTIONS(NAME)};

/* The jemalloc that is linked with one of the two agents. In the other, these are null. */
#define DECLARE_BUNDLED(name) extern char heaplens_bundled_##name[] __attribute__((weak, visibility("hidden")));
FUNCTIONS(DECLARE_BUNDLED)
#define BUNDLED(name) heaplens_bundled_##name,
static void *const BUNDLED_FUNCTIONS[FUNCTION_COUNT] = {FUNCTIONS(BUNDLED)};

/* src/cli/remote/facts.rs reads these. Each of jemalloc's small size classes adds a word. */
enum fact {
    AGENT_START, AGENT_END, KIND, GLIBC_VERSION, ALLOCATOR_START, ALLOCATOR_END, IN_FIRST_ARENA,
    SMALL_BLOCK, LARGE_BLOCK, PAGE, PADS_LARGE_BLOCKS, ARENAS, HAS_BACKGROUND_THREAD, DECAY_MS, MAX_CACHED_SIZE,
    FIRST_SIZE_CLASS, MAX_FACTS = 128
};
enum kind { OTHER, GLIBC, JEMALLOC, MIMALLOC, UNREACHABLE };

/* As they were found. */
static struct allocator found;
static struct module library, libc;
static bool is_built_in, is_hooked = true;

/* The loader allocates before any constructor has run. */
#define DEFINE_EARLY(name)                                                  \
    static void *early_##name(size_t first, size_t second, size_t third) { \
        allocator_find(true);                                               \
        void *function = next.name;                                         \
        return ((__typeof__(early_##name) *)function)(first, second, third); \
    }
FUNCTIONS(DEFINE_EARLY)
#define EARLY(name) .name = (void *)early_##name,
struct allocator next = {FUNCTIONS(EARLY)};

static void *page_aligned(size_t size) {
    return found.memalign(getauxval(AT_PAGESZ), size);
}

static void *whole_pages(size_t size) {
    size_t page = getauxval(AT_PAGESZ);
    return page_aligned(size + page < size ? SIZE_MAX : (size + page - 1) / page * page);
}

/* glibc takes any alignment, and jemalloc only a power of two. */
static void *leniently_aligned(size_t alignment, size_t size) {
    size_t rounded = _Alignof(max_align_t);
    while (rounded && rounded < alignment) rounded *= 2;
    return found.memalign(rounded, size);
}

/* For an allocator that cannot be asked. A block then counts as the size that was asked for. */
static size_t unknown_size(void *block) {
    (void)block;
    return 0;
}

bool allocator_is_bundled(void) {
    return heaplens_bundled_malloc && !is_built_in;
}

void allocator_find(bool is_preloaded) {
    if (found.malloc) return;
    struct module first;
    find_module(find_first("gnu_get_libc_version"), &libc);
    is_built_in = find_module(find_first("malloc"), &first) && holds(&first, (void *)getauxval(AT_PHDR));
    void *functions[FUNCTION_COUNT];
    for (size_t index = 0; index < FUNCTION_COUNT; index++) {
        functions[index] = allocator_is_bundled()         ? BUNDLED_FUNCTIONS[index]
                           : is_preloaded && !is_built_in ? find_next(NAMES[index])
                                                          : find_first(NAMES[index]);
    }
    memcpy(&found, functions, sizeof found);
    find_module(found.malloc, &library);
    if (!holds(&library, found.mallctl)) found.mallctl = NULL;
    next = found;
    if (allocator_is_bundled()) next.memalign = next.aligned_alloc = leniently_aligned;
    /* glibc's own would give blocks that this allocator cannot free. */
    if (!holds(&library, found.valloc)) next.valloc = page_aligned;
    if (!holds(&library, found.pvalloc)) next.pvalloc = whole_pages;
    /* glibc's would misread them. A library that only wraps malloc cannot be told from such an allocator. */
    if (!holds(&library, found.malloc_usable_size)) next.malloc_usable_size = unknown_size;
    if (!is_preloaded && !is_built_in) hooks_check_results();
}

static bool redirect_library(const struct module *definer, bool is_libc) {
    struct redirection all[FUNCTION_COUNT + MAX_OPERATORS];
    void *hooks[FUNCTION_COUNT];
    memcpy(hooks, &HOOKS, sizeof hooks);
    size_t count = 0;
    for (size_t index = 0; index < FUNCTION_COUNT; index++) {
        if (hooks[index]) all[count++] = (struct redirection){find_in(definer, NAMES[index]), hooks[index]};
    }
    if (is_libc && heaplens_bundled_malloc) {
        all[count++] = (struct redirection){find_in(definer, "malloc_usable_size"), found.malloc_usable_size};
    }
    if (!is_libc) count += operators_list(definer, all + count);
    /* What an allocator calls of itself has been counted already. glibc's other functions are callers like any. */
    return redirect(definer, all, count, !is_libc);
}

/* A preloaded agent gets most calls by its exports. This adds the rest, such as those of a library that was opened
 * with RTLD_DEEPBIND. False if calls would be missed. */
bool allocator_redirect(bool is_preloaded) {
    allocator_find(is_preloaded);
    if (is_built_in) return is_hooked = hooks_install_in_jemalloc();
    bool is_libc = heaplens_bundled_malloc || library.start == libc.start;
    bool is_done = redirect_library(is_libc ? &libc : &library, is_libc);
    return is_hooked = is_done || (is_preloaded && is_libc);
}

/* Every value read here is an unsigned integer, a bool or a pointer, and both targets are little-endian. */
static uint64_t read_control(const char *name, size_t size) {
    uint64_t value = 0;
    return next.mallctl(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

static uint64_t read_bin(unsigned bin, const char *field, size_t size) {
    char name[48];
    snprintf(name, sizeof name, "arenas.bin.%u.%s", bin, field);
    return read_control(name, size);
}

/* What heaplens needs to read jemalloc's records from outside. Gives the number of facts. */
static size_t describe_jemalloc(uint64_t *facts) {
    const int first_arena_and_no_cache = 1 << 20 | 1 << 8;
    if (!next.mallocx || read_control("opt.hpa", sizeof(bool))) return FIRST_SIZE_CLASS;
    facts[PAGE] = read_control("arenas.page", sizeof(size_t));
    /* They stay, so that heaplens can check its reading of the records at any time. */
    facts[SMALL_BLOCK] = (uintptr_t)next.mallocx(16, first_arena_and_no_cache);
    facts[LARGE_BLOCK] = (uintptr_t)next.mallocx(5 * facts[PAGE], first_arena_and_no_cache);
    facts[IN_FIRST_ARENA] = read_control("experimental.arenas.0.pactivep", sizeof(void *));
    facts[PADS_LARGE_BLOCKS] = read_control("opt.cache_oblivious", sizeof(bool));
    facts[ARENAS] = read_control("opt.narenas", sizeof(unsigned));
    facts[HAS_BACKGROUND_THREAD] = read_control("background_thread", sizeof(bool));
    facts[DECAY_MS] = read_control("arenas.dirty_decay_ms", sizeof(ssize_t));
    facts[MAX_CACHED_SIZE] = read_control("arenas.tcache_max", sizeof(size_t));
    size_t count = FIRST_SIZE_CLASS, bins = read_control("arenas.nbins", sizeof(unsigned));
    for (unsigned bin = 0; bin < bins && count < MAX_FACTS; bin++) {
        facts[count++] = read_bin(bin, "size", sizeof(size_t)) << 32 | read_bin(bin, "nregs", sizeof(uint32_t));
    }
    return count;
}

bool allocator_record(int journal, bool is_preloaded) {
    static uint64_t facts[MAX_FACTS];
    static size_t count;
    if (count == 0) {
        struct module agent;
        find_module(allocator_record, &agent);
        const char *(*version)(void) = find_in(&libc, "gnu_get_libc_version");
        if (version) strncpy((char *)&facts[GLIBC_VERSION], version(), sizeof *facts - 1);
        facts[AGENT_START] = agent.start, facts[AGENT_END] = agent.end;
        facts[ALLOCATOR_START] = library.start, facts[ALLOCATOR_END] = library.end;
        facts[KIND] = !is_hooked                       ? UNREACHABLE
                      : next.mallctl                   ? JEMALLOC
                      : library.start == libc.start    ? GLIBC
                      : find_in(&library, "mi_malloc") ? MIMALLOC
                                                       : OTHER;
        count = facts[KIND] == JEMALLOC ? describe_jemalloc(facts) : FIRST_SIZE_CLASS;
    }
    return heaplens_start(journal, is_preloaded, next.malloc_usable_size, facts, count);
}
