/* Leaks one order for each line of input, and exits with 7 at its end. */
#include <stdio.h>
#include <stdlib.h>

void *volatile kept;

void fill_cache(void) { kept = malloc(32 << 20); }

void leak_order(void) { kept = malloc(16 << 20); }

int main(void) {
    char line[64];
#ifdef __x86_64__
    /* Ends the stacks here. libc's debug info is slow to read, and differs from host to host. */
    __asm__(".cfi_undefined rip");
#endif
    fill_cache();
    do {
        leak_order();
        puts("ready");
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    return 7;
}
