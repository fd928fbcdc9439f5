/* Holds up jemalloc's first dump, and says "ready" again, until a line comes in. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile held;
static sem_t begun, released;

/* It runs on the agent's thread, which has none of our descriptors. */
ssize_t write(int file, const void *bytes, size_t length) {
    static int has_waited;
    if (!has_waited && length > 8 && !memcmp(bytes, "heap_v2/", 8)) {
        has_waited = 1;
        sem_post(&begun);
        sem_wait(&released);
    }
    return ((__typeof__(write) *)dlsym(RTLD_NEXT, "write"))(file, bytes, length);
}

int main(void) {
    held = malloc(64 << 20);
    puts("ready");
    fflush(stdout);
    sem_wait(&begun);
    puts("ready");
    fflush(stdout);
    getchar();
    sem_post(&released);
    while (getchar() != EOF) {}
}
