/* Does what argv[1] names: things that work on glibc's malloc, and that a hook in malloc can break. It exits with 7. */
#define _GNU_SOURCE
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) (strcmp(argv[1], name) == 0)

void allocate_under_lock(void);

/* So large that each is sampled. */
static void allocate(void) {
    void *volatile block = malloc(4 << 20);
    assert(block);
    free(block);
}

#ifdef LIBRARY
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    allocate();
    pthread_mutex_unlock(&mutex);
}

/* It runs before the agent's. */
__attribute__((constructor)) static void load(int argc, char **argv) {
    if (argc > 1 && IS("fork-handlers")) pthread_atfork(lock, unlock, unlock);
}

void allocate_under_lock(void) {
    lock();
    unlock();
}
#else

static FILE *file;
static char *stack_top;
static volatile sig_atomic_t ticks, is_cancelled;

static void *repeat(void *work) {
    for (;; usleep(20)) ((void (*)(void))work)();
    return NULL;
}

static void fork_once(void) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void fork_beside(void (*first)(void), void (*second)(void)) {
    pthread_t thread;
    pthread_create(&thread, NULL, repeat, first);
    pthread_create(&thread, NULL, repeat, second);
    for (int count = 0; count < 200; count++) fork_once();
}

static void read_line(void) {
    char *line = NULL;
    rewind(file);
    assert(getline(&line, &(size_t){0}, file) > 0);
    free(line);
}

static void flush_all(void) {
    fflush(NULL);
}

/* As a garbage collector's handler, which scans from here to the top. */
static void check_stack(int signal) {
    assert((size_t)(stack_top - (char *)&signal) < 1 << 20);
    ticks++;
}

static void fork_in_handler(int signal) {
    (void)signal;
    fork_once();
    ticks++;
}

static void allocate_amid_signals(void (*handler)(int), int microseconds) {
    signal(SIGALRM, handler);
    while (ticks < 200) {
        int before = ticks;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = microseconds}, NULL);
        while (ticks == before) allocate();
    }
}

static void *leave_though_cancelled(void *is_exec) {
    while (!is_cancelled) {}
    if (is_exec) execl("/bin/sh", "sh", "-c", "exit 7", NULL);
    _exit(7);
}

static void *forbid_mmap(void *unused) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mmap, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) == 0);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    stack_top = (char *)&argc;
    if (IS("fork-handlers")) fork_beside(allocate_under_lock, allocate);
    if (IS("fork-streams")) {
        fprintf(file = tmpfile(), "%1000000s\n", "");
        fork_beside(read_line, flush_all);
    }
    if (IS("fork-in-handler")) allocate_amid_signals(fork_in_handler, 300);
    if (IS("collector")) allocate_amid_signals(check_stack, 100);
    if (IS("cancelled-exit") || IS("cancelled-exec")) {
        pthread_create(&thread, NULL, leave_though_cancelled, IS("cancelled-exec") ? argv : NULL);
        pthread_cancel(thread);
        is_cancelled = 1;
        pthread_join(thread, NULL);
        return 1;
    }
    if (IS("confined-thread")) {
        pthread_create(&thread, NULL, forbid_mmap, NULL);
        pthread_join(thread, NULL);
        allocate();
    }
    _exit(7);
}
#endif
