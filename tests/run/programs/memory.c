/* Puts its memory into the state that its argument names, and waits for its input to end. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1 << 20)

static void *volatile kept;
static pthread_barrier_t started;

static void *written(size_t size) {
    return memset(kept = malloc(size), 1, size);
}

static void hold(int count, size_t size) {
    while (count-- > 0) written(size);
}

__attribute__((noinline)) static void keep_one_in_ten(void) {
    static void *blocks[100 * MIB / 256];
    size_t count = sizeof blocks / sizeof *blocks;
    for (size_t index = 0; index < count; index++) blocks[index] = memset(malloc(256), 1, 256);
    for (size_t index = 0; index < count; index++) {
        if (index % 10 != 0) free(blocks[index]);
    }
}

static void *fill_cache(void *unused) {
    for (size_t size = 4096; size <= 32768; size += 4096) {
        void *blocks[8];
        for (int index = 0; index < 8; index++) blocks[index] = written(size);
        for (int index = 0; index < 8; index++) free(blocks[index]);
    }
    pthread_barrier_wait(&started);
    for (;;) pause();
    return unused;
}

static void *hold_on_thread(void *unused) {
    hold(100 * 1024, 1024);
    return unused;
}

static void *wait_for_input(void *unused) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    exit(0);
    return unused;
}

int main(int count, char **arguments) {
    const char *state = count > 1 ? arguments[1] : "";
    pthread_t thread;
    if (strcmp(state, "written") == 0) hold(200, MIB);
    if (strcmp(state, "reserved") == 0) kept = malloc(200 * MIB);
    if (strcmp(state, "thinned") == 0) keep_one_in_ten();
    if (strcmp(state, "idle") == 0) {
        pthread_barrier_init(&started, NULL, 101);
        for (int index = 0; index < 100; index++) pthread_create(&thread, NULL, fill_cache, NULL);
        pthread_barrier_wait(&started);
    }
    if (strcmp(state, "mixed") == 0) {
        pthread_create(&thread, NULL, hold_on_thread, NULL);
        pthread_join(thread, NULL);
        memset(mmap(NULL, 40 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 40 * MIB);
        memset(mmap(NULL, 20 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1, 20 * MIB);
    }
    if (strcmp(state, "headless") == 0) {
        hold(30, MIB);
        pthread_create(&thread, NULL, wait_for_input, NULL);
        pthread_exit(NULL);
    }
    wait_for_input(NULL);
}
