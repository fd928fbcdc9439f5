/* What the helper can ask of jemalloc: the one linked with the agent, or the program's own. */
#include "agent.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

extern int mallctl(const char *name, void *old, size_t *old_size, void *new, size_t new_size)
    __attribute__((weak, visibility("default")));

#define MEMFD_CLOEXEC 1U
#define KEEP_INTERVAL UINT64_MAX

static bool serves_malloc;

/* Every value read here is an unsigned integer or a bool, and both targets are little-endian. */
uint64_t allocator_read(const char *name, size_t size) {
    uint64_t value = 0;
    return mallctl && mallctl(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

int allocator_write(const char *name, void *value, size_t size) {
    return mallctl ? mallctl(name, NULL, NULL, value, size) : ENOSYS;
}

/* Returns what it was before. */
bool allocator_sample_this_thread(bool wanted) {
    bool before = allocator_read("thread.prof.active", sizeof(bool));
    allocator_write("thread.prof.active", &wanted, sizeof wanted);
    return before;
}

/* Tells this program from those that the process was before an exec. */
static uint64_t loaded_at;

/* Makes jemalloc read its options now, and finds out whether `malloc` leads to it. */
void allocator_probe(void) {
    struct timespec now = {0};
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    loaded_at = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;

    uint64_t before = allocator_read("thread.allocated", sizeof(uint64_t));
    void *volatile block = malloc(1);
    serves_malloc = allocator_read("thread.allocated", sizeof(uint64_t)) != before;
    free(block);
    /* Without statistics there is no counter to ask. */
    if (mallctl && !allocator_read("config.stats", sizeof(bool))) serves_malloc = true;
}

static void describe(uint64_t *values) {
    values[0] = serves_malloc;
    values[1] = allocator_read("config.prof", sizeof(bool));
    values[2] = allocator_read("opt.prof", sizeof(bool));
    values[3] = allocator_read("prof.active", sizeof(bool));
    values[4] = allocator_read("prof.lg_sample", sizeof(size_t));
    values[5] = loaded_at;
}

/* Into memory, never straight to the helper: jemalloc holds its locks while it writes. */
static int dump(int *file) {
    *file = move_out_of_the_way(syscall(SYS_memfd_create, "heaplens-dump", MEMFD_CLOEXEC));
    if (*file < 0) return errno;
    char buffer[48], *path = buffer;
    snprintf(buffer, sizeof buffer, "/proc/thread-self/fd/%d", *file);
    return allocator_write("prof.dump", &path, sizeof path);
}

static int set_active(bool active) {
    return allocator_write("prof.active", &active, sizeof active);
}

void allocator_pause_sampling(void) {
    int error = errno;
    set_active(false);
    errno = error;
}

static int start_sampling(uint64_t lg_interval) {
    size_t value = lg_interval;
    int error = lg_interval == KEEP_INTERVAL ? 0 : allocator_write("prof.reset", &value, sizeof value);
    return error ? error : set_active(true);
}

static int stop_sampling(void) {
    int error = set_active(false);
    return error ? error : allocator_write("prof.reset", NULL, 0);
}

/* Once the program has changed its user, the helper may not open this itself. */
static int open_maps(int *file) {
    *file = move_out_of_the_way(open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC));
    return *file < 0 ? errno : 0;
}

/* Returns a descriptor to attach to the reply, or -1. */
int allocator_answer(struct request request, struct reply *reply) {
    int file = -1;
    switch (request.operation) {
    case DESCRIBE: describe(reply->values); break;
    case READ_STATS: reply->error = statistics_read(reply->values); break;
    case DUMP: reply->error = dump(&file); break;
    case START_SAMPLING: reply->error = start_sampling(request.argument); break;
    case STOP_SAMPLING: reply->error = stop_sampling(); break;
    case OPEN_MAPS: reply->error = open_maps(&file); break;
    case READ_SIZE_CLASS: statistics_read_size_class(request.argument, reply->values); break;
    default: reply->error = ENOSYS;
    }
    return file;
}
