/* A user's own LD_PRELOAD: wraps malloc, and says at exit whether it was used. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

static void *(*next)(size_t);

void *malloc(size_t size) {
    if (!next) next = dlsym(RTLD_NEXT, "malloc");
    void *volatile block = next(size);
    return block;
}

__attribute__((destructor)) static void report(void) {
    if (next && write(1, "wrapped\n", 8) < 0) _exit(1);
}
