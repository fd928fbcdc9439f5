/* jemalloc's account of its memory. src/target/local/jemalloc/statistics.rs reads the same in its own process. */
#include "agent.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Arena 4096 stands for all of them. */
#define ALL "stats.arenas.4096."
#define HUGE_BYTES (8 << 20)

static uint64_t read_size(const char *name) {
    return allocator_read(name, sizeof(size_t));
}

static uint64_t read_indexed(const char *list, unsigned index, const char *field, size_t size) {
    char name[64];
    snprintf(name, sizeof name, "%s.%u.%s", list, index, field);
    return allocator_read(name, size);
}

/* The size of its blocks, the bytes that are handed out and those that are free, as of the last statistics_read.
 * Past the last class, all are zero. */
void statistics_read_size_class(unsigned bin, uint64_t *values) {
    if (bin >= allocator_read("arenas.nbins", sizeof(unsigned))) return;
    uint64_t size = read_indexed("arenas.bin", bin, "size", sizeof(size_t));
    uint64_t used = read_indexed(ALL "bins", bin, "curregs", sizeof(size_t));
    uint64_t slots = read_indexed("arenas.bin", bin, "nregs", sizeof(uint32_t)) *
                     read_indexed(ALL "bins", bin, "curslabs", sizeof(size_t));
    values[0] = size;
    values[1] = size * used;
    values[2] = slots > used ? size * (slots - used) : 0;
}

static uint64_t free_slots(void) {
    for (uint64_t sum = 0, bin = 0;; bin++) {
        uint64_t values[3] = {0};
        statistics_read_size_class(bin, values);
        if (values[0] == 0) return sum;
        sum += values[2];
    }
}

static uint64_t large_blocks_below_huge(void) {
    for (uint64_t sum = 0, index = 0;; index++) {
        uint64_t size = read_indexed("arenas.lextent", index, "size", sizeof(size_t));
        if (size == 0 || size >= HUGE_BYTES) return sum;
        sum += size * read_indexed(ALL "lextents", index, "curlextents", sizeof(size_t));
    }
}

int statistics_read(uint64_t *values) {
    if (!allocator_read("config.stats", sizeof(bool))) return ENOTSUP;
    uint64_t epoch = 1, page = read_size("arenas.page");
    int error = allocator_write("epoch", &epoch, sizeof epoch);
    const uint64_t read[REPLY_VALUES] = {
        read_size("stats.allocated"),
        read_size("stats.active"),
        read_size("stats.resident"),
        read_size("stats.mapped"),
        read_size(ALL "pdirty") * page,
        read_size(ALL "pmuzzy") * page,
        read_size(ALL "tcache_bytes"),
        free_slots(),
        large_blocks_below_huge(),
        read_size(ALL "large.allocated"),
        allocator_read("opt.narenas", sizeof(unsigned)),
        allocator_read("background_thread", sizeof(bool)),
        read_size("arenas.dirty_decay_ms"),
        read_size("arenas.tcache_max"),
        allocator_read("opt.cache_oblivious", sizeof(bool)),
        allocator_read("prof.active", sizeof(bool)) ? UINT64_C(1) << read_size("prof.lg_sample") : 0,
    };
    memcpy(values, read, sizeof read);
    return error;
}
