/* Keeps its threads in the state that argv[1] names, and aborts if anything is not as it would be alone. At the start
 * and at each SIGUSR1 it says `ready`, once each thread has got on. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define THREADS 3

static const char *state;
static volatile unsigned long rounds[THREADS];
/* A thread that waits for this is never borrowed, so that the others are. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The sums stay in vector registers, and the comparison in the flags. */
__attribute__((noinline)) static double compute(double start) {
    double a = start, b = 2 * start, c = 3 * start;
    for (int count = 0; count < 100000; count++) a = a * 0.999 + b, b = b * 0.5 + c, c = count & 1 ? c + 1 : c * 0.25;
    return a + b + c;
}

static void *work(void *counter) {
    void *blocks[256] = {0};
    unsigned seed = (size_t)counter;
    double expected = compute(1);
    int events = epoll_create1(0);
    for (;; ++*(volatile unsigned long *)counter) {
        double began = now();
        errno = 1234;
        switch (state[0]) {
        case 'm':
            for (int count = 0; count < 256; count++) {
                seed = seed * 1103515245 + 12345;
                free(blocks[seed >> 24]);
                blocks[seed >> 24] = malloc(seed >> 8 & 0x3fff);
            }
            continue;
        case 'c': assert(compute(1) == expected); break;
        case 'e': assert(epoll_wait(events, &(struct epoll_event){0}, 1, 20) == 0 && now() - began >= 0.02); break;
        case 'p': assert(poll(NULL, 0, 20) == 0 && now() - began >= 0.02); break;
        case 's': assert(usleep(20000) == 0 && now() - began >= 0.02); break;
        }
        sigset_t blocked;
        pthread_sigmask(SIG_BLOCK, NULL, &blocked);
        assert(errno == 1234 && sigismember(&blocked, SIGUSR1) && !sigismember(&blocked, SIGUSR2));
    }
}

static void answer(int signal) {
    for (int index = 0; index < THREADS; index++) {
        for (unsigned long before = rounds[index]; rounds[index] - before < 2;) usleep(1000);
    }
    assert(write(1, "ready\n", 6) == 6 && signal == SIGUSR1);
}

int main(int argc, char **argv) {
    assert(argc > 1);
    state = argv[1];
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t own = {0};
    sigaddset(&own, SIGUSR1);
    sigprocmask(SIG_BLOCK, &own, NULL);
    for (int index = 0; index < THREADS; index++) pthread_create(&(pthread_t){0}, NULL, work, (void *)&rounds[index]);
    signal(SIGUSR1, answer);
    sigprocmask(SIG_UNBLOCK, &own, NULL);
    answer(SIGUSR1);
    pthread_mutex_lock(&gate);
    pthread_mutex_lock(&gate);
}
