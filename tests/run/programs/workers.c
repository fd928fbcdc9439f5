/* A parent that holds 64 MiB, and the workers that argv[1] names. It says `ready` and waits for a line between steps. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4

void *volatile last;
static int done[2];

__attribute__((noinline)) void *load_config(void) {
    return last = malloc(64 << 20);
}

__attribute__((noinline)) void fill_buffer(void) {
    last = malloc(16 << 20);
}

__attribute__((noinline)) void keep_session(void) {
    last = memset(malloc(1 << 20), 1, 1 << 20);
}

static void step(pid_t child) {
    printf("ready %d\n", child);
    fflush(stdout);
    if (getchar() == EOF) exit(0);
}

/* The child dies with its parent. */
static pid_t start(pid_t child) {
    assert(child >= 0);
    if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static void report_and_wait(void) {
    assert(write(done[1], "", 1) == 1);
    for (;;) pause();
}

static void await_report(void) {
    assert(read(done[0], &(char){0}, 1) == 1);
}

/* Not through the C library at all. */
static pid_t raw_clone(void) {
#ifdef __x86_64__
    long result = SYS_clone;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SIGCHLD), "S"(0) : "rcx", "r11", "memory");
    return result;
#else
    return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
#endif
}

int main(int argc, char **argv) {
    assert(argc > 1 && pipe(done) == 0);
#define IS(name) (strcmp(argv[1], name) == 0)
    if (IS("buffer")) return fill_buffer(), step(getpid()), 0;
    if (IS("orphan")) {
        /* The wrapper ends at the first step, and its child when the input does. */
        if (fork() == 0) {
            pid_t orphan = fork();
            if (orphan == 0) return poll(&(struct pollfd){.fd = 0}, 1, -1), 0;
            return step(orphan), 0;
        }
        return wait(NULL), step(0), 0;
    }
    if (IS("linger")) return fill_buffer(), dprintf(1, "ready %d\n", getpid()), poll(&(struct pollfd){.fd = 0}, 1, -1), 0;
    if (IS("daemon")) {
        /* Its wrapper has ended before it becomes another program. */
        if (fork() == 0) {
            pid_t wrapper = getpid();
            if (fork() != 0) _exit(0);
            while (getppid() == wrapper) usleep(1000);
            execl(argv[0], argv[0], "linger", NULL);
        }
        return wait(NULL), getchar(), 0;
    }
    if (IS("idle forks")) {
        memset(load_config(), 1, 64 << 20);
        for (dprintf(1, "ready\n");; usleep(200000))
            if (start(fork()) == 0) return pause();
    }
    if (IS("wrapped leak")) {
        if (start(fork()) != 0) return wait(NULL), 0;
        argv[1] = "leak";
    }
    void *config = load_config();
    pid_t workers[WORKERS];
    if (IS("share") || IS("clone")) {
        for (int index = 0; index < WORKERS; index++) {
            if ((workers[index] = start(IS("share") ? fork() : raw_clone())) == 0) {
                if (index == 0) free(config);
                fill_buffer();
                report_and_wait();
            }
            await_report();
        }
        step(workers[0]);
        free(config);
        step(workers[0]);
        for (int index = 1; index < WORKERS; index++) kill(workers[index], SIGKILL), waitpid(workers[index], NULL, 0);
        step(workers[0]);
    }
    if (IS("leak")) {
        for (int index = 0; index < WORKERS; index++) {
            if ((workers[index] = start(fork())) != 0) continue;
            if (getuid() == 0) assert(setgid(65534) == 0 && setuid(65534) == 0), start(0);
            for (int count = 0; count < 2000; count++, usleep(20000)) {
                keep_session();
                if (index != 2) free(last);
            }
            _exit(0);
        }
        step(workers[2]);
    }
    while (IS("churn")) {
        for (int count = 0; count < 1000; count++) {
            pid_t child = fork();
            if (child == 0) fill_buffer(), count % 10 ? _exit(0) : (void)raise(SIGKILL);
            waitpid(child, NULL, 0);
        }
        step(0);
    }
    if (IS("plugin")) {
        if (start(fork()) == 0) ((void (*)(void))dlsym(dlopen(argv[2], RTLD_NOW), "entry"))(), report_and_wait();
        await_report();
        step(0);
    }
    char *again[] = {argv[0], "buffer", NULL};
    if (IS("exec") && fork() == 0) return execv(argv[0], again);
    if (IS("vfork") && vfork() == 0) execv(argv[0], again), _exit(1);
    if (IS("spawn")) assert(posix_spawn(workers, argv[0], NULL, NULL, again, environ) == 0);
    while (!IS("share") && !IS("clone") && !IS("leak") && !IS("plugin") && wait(NULL) > 0) {}
    return 0;
}
