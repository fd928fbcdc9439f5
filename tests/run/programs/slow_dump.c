/* Holds up jemalloc's first dump, and says "ready" again, until a line comes in. */
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile held;
static sem_t begun, released;

/* jemalloc opens a dump with this. It runs on the agent's thread, which has none of our descriptors. */
int creat(const char *path, mode_t mode) {
    static int has_waited;
    if (!has_waited++) {
        sem_post(&begun);
        sem_wait(&released);
    }
    return open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

int main(void) {
    alarm(90); /* It only ends a failing test. */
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
