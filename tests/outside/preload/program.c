// Exits with 0 if the preloaded library finds the same callers as glibc's backtrace.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>
#include <string.h>

// The size of walk_stack's array.
#define MAX_DEPTH 64

static int compare_stacks(void) {
    size_t (*walk_stack)(void **) = dlsym(RTLD_DEFAULT, "walk_stack");
    if (!walk_stack) {
        fputs("the library is not loaded\n", stderr);
        return 1;
    }
    void *found[MAX_DEPTH], *expected[MAX_DEPTH];
    int depth = walk_stack(found), expected_depth = backtrace(expected, MAX_DEPTH);
    // The first frames differ: they are the two calls above.
    if (depth == expected_depth && !memcmp(found + 1, expected + 1, (depth - 1) * sizeof *found)) return 0;
    fputs("found:\n", stderr);
    backtrace_symbols_fd(found, depth, 2);
    fputs("expected:\n", stderr);
    backtrace_symbols_fd(expected, expected_depth, 2);
    return 1;
}

// The volatile keeps each call's frame.
__attribute__((noinline)) static int descend(int calls) {
    volatile int status = calls ? descend(calls - 1) : compare_stacks();
    return status;
}

int main(void) { return descend(10); }
