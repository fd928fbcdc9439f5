/* Leaks a block of argv[1] bytes sixteen times a second, 4096 times. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile last_block;

__attribute__((noinline)) void leak_block(size_t size) {
    last_block = memset(malloc(size), 1, size);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    for (int count = 0; count < 4096; count++) {
        leak_block(strtoul(argv[1], NULL, 10));
        usleep(62500);
    }
    pause();
}
