/* Moves its code to anonymous pages, as a huge-page loader does, and then allocates. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *volatile kept;

static void fill_table(void) {
    kept = malloc(64 << 20);
}

int main(void) {
    char *code = (char *)((size_t)fill_table & ~4095ul);
    char *copy = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(copy, code, 4096), 4096, PROT_READ | PROT_EXEC);
    if (mremap(copy, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, code) != code) abort();
    fill_table();
    return 0;
}
