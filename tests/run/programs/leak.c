/* Leaks 1 MiB every 20 ms from one line, beside a steady 32 MiB. With an argument, exits after 64. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile last;

__attribute__((noinline)) void load_table(void) {
    last = calloc(32, 1 << 20);
}

__attribute__((noinline)) void remember_request(void) {
    last = malloc(1 << 20); /* the leak */
#ifdef TOUCH
    memset(last, 1, 1 << 20);
#endif
}

int main(int argc, char **argv) {
    (void)argv;
    load_table();
    for (int count = 0; count < 64; count++) remember_request();
    if (argc > 1) return 3;
    puts("ready");
    fflush(stdout);
    for (int count = 0; count < 3000; count++) {
        remember_request();
        usleep(20000);
    }
}
