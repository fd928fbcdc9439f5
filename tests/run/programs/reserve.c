/* After one step, it has 400 MiB from malloc that it never writes to, and 64 MiB from mmap that it has written. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *volatile last;

static void step(void) {
    puts("ready");
    fflush(stdout);
    if (getchar() == EOF) exit(0);
}

int main(void) {
    step();
    last = malloc(400 << 20);
    last = memset(mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 64 << 20);
    step();
}
