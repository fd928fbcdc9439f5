/* Has threads whose stacks share one mapping, as all do from glibc 2.42 on. It says `ready`, and at the end of its
 * input aborts if the memory below the stacks has been written. argv[1] is the size of each in KiB. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREADS 4
#define BELOW (256 << 10)

static pthread_barrier_t started;

static void *hold(void *unused) {
    void *volatile blocks[100];
    for (int index = 0; index < 100; index++) blocks[index] = calloc(1, 80 << 10);
    pthread_barrier_wait(&started);
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    size_t size = atoi(argv[argc - 1]) << 10, step = BELOW + size;
    char *all = mmap(NULL, THREADS * step, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_barrier_init(&started, NULL, THREADS + 1);
    for (int index = 0; index < THREADS; index++) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, all + index * step + BELOW, size);
        assert(pthread_create(&(pthread_t){0}, &attributes, hold, NULL) == 0);
    }
    pthread_barrier_wait(&started);
    /* A thread in this wait is the last to be borrowed. */
    int events = epoll_create1(0);
    epoll_ctl(events, EPOLL_CTL_ADD, 0, &(struct epoll_event){.events = EPOLLIN});
    assert(write(1, "ready\n", 6) == 6 && epoll_wait(events, &(struct epoll_event){0}, 1, -1) == 1);
    for (size_t at = 0; at < THREADS * step; at++) assert(at % step >= BELOW || all[at] == 0);
}
