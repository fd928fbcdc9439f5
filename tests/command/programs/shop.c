/* Prints a dump of its own true stacks and maps, so that symbols can be tested without jemalloc. */
#define _GNU_SOURCE
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CALLED __attribute__((noinline))

void fill_cache(long bytes);

CALLED void record(long bytes) {
    void *stack[32];
    int depth = backtrace(stack, 32);
    printf("@");
    for (int i = 1; i < depth; i++) printf(" %p", stack[i]);
    printf("\n  t*: 1: %ld [0: 0]\n", bytes);
}

#ifdef SECOND_BUILD
CALLED void added_later(void) {
    for (int i = 0; i < 9; i++) fprintf(stderr, "%d %d", i, rand());
}
#endif

static inline __attribute__((always_inline)) void add_row(long bytes) {
    record(bytes); /* the row's line */
}

CALLED static void load_table(long bytes) {
    add_row(bytes);
}

CALLED static void open_session(void) {
    record(200);
    record(100);
}

#ifdef MOVED
/* As a huge-page loader does. */
__attribute__((constructor)) static void move_code(void) {
    extern char etext[];
    char *code = (char *)((size_t)record & ~4095ul);
    size_t size = (etext - code + 4095) & ~4095ul;
    char *copy = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(copy, code, size), size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code) != code) abort();
}
#endif

int main(int argc, char **argv) {
    printf("heap_v2/1\n");
    load_table(argc > 1 ? atol(argv[1]) : 1000);
    open_session();
    fill_cache(50);
    printf("\nMAPPED_LIBRARIES:\n");
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int byte; (byte = getc(maps)) != EOF;) putchar(byte);
    return 0;
}
