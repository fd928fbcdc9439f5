/* A full cache of 64 MiB that replaces its oldest entry every 5 ms. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define ENTRIES 1024

void *entries[ENTRIES];

__attribute__((noinline)) void insert(int place) {
    free(entries[place]);
    entries[place] = memset(malloc(64 << 10), 1, 64 << 10);
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (int place = 0; place < ENTRIES; place++) insert(place);
    puts("ready");
    fflush(stdout);
    for (int count = 0; count < 30000; count++, usleep(5000)) insert(count % ENTRIES);
}
