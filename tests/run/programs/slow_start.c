/* Changes its group on a second thread while the first, after doing the same, waits for the agent's thread. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile held;
static atomic_bool should_delay, is_delayed, has_overtaken;

/* The agent waits with this for its thread to start. */
int sem_wait(sem_t *semaphore) {
    if (atomic_exchange(&should_delay, 0)) {
        is_delayed = 1;
        while (!has_overtaken) usleep(1000);
    }
    return ((int (*)(sem_t *))dlsym(RTLD_NEXT, "sem_wait"))(semaphore);
}

static void *overtake(void *unused) {
    while (!is_delayed) usleep(1000);
    assert(setegid(getegid()) == 0);
    has_overtaken = 1;
    /* The waiting thread takes no signals, so this one stays to take the alarm. */
    for (;;) pause();
    return unused;
}

int main(void) {
    alarm(90); /* It only ends a failing test. */
    pthread_t thread;
    assert(pthread_create(&thread, NULL, overtake, NULL) == 0);
    should_delay = 1;
    assert(setegid(getegid()) == 0 && has_overtaken);
    held = malloc(64 << 20);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
}
