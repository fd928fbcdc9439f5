/* Does the one thing that argv[1] names, of those that a profiler could get in the way of. Most then hold
 * 64 MiB, say so, and wait for the end of standard input. */
#define _GNU_SOURCE
#include <assert.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile last;

static int wait_for_input(void) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    return 0;
}

__attribute__((noinline)) int hold(void) {
    last = malloc(64 << 20);
    return wait_for_input();
}

static void *outlive_main(void *unused) {
    usleep(50000);
    printf("buffered");
    return unused;
}

/* Allocates, forks and changes its user at once, while dumps are taken. */
static void *churn(void *unused) {
    for (int count = 0; count < 50; count++) {
        for (size_t size = 8; size < 4 << 20; size *= 2) {
            void *volatile block = malloc(size);
            free(block);
        }
        assert(setegid(getegid()) == 0);
        pid_t child = fork();
        if (child == 0) _exit(malloc(8 << 20) ? 7 : 1);
        int status;
        assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    }
    return unused;
}

static void leave(int signal) {
    _exit(signal + 40);
}

static char **arguments_to_exec;

static void exec_again(int signal) {
    execv(arguments_to_exec[0], arguments_to_exec), leave(signal);
}

static void *hold_alone(void *unused) {
    usleep(50000);
    return hold(), unused;
}

int main(int argc, char **argv) {
    assert(argc > 1);
#define IS(name) (strcmp(argv[1], name) == 0)
    char *again[] = {argv[0], "hold", NULL};
    if (IS("execl")) return execl(argv[0], argv[0], "hold", NULL);
    if (IS("execlp")) return execlp(argv[0], argv[0], "hold", NULL);
    if (IS("execle")) return execle(argv[0], argv[0], "hold", NULL, (char *[]){NULL});
    if (IS("execv")) return execv("/proc/self/exe", again);
    if (IS("execvp")) return execvp(argv[0], again);
    if (IS("fexecve")) return fexecve(open(argv[0], O_RDONLY | O_CLOEXEC), again, environ);
    if (IS("exec-in-handler")) {
        static char stack[8192];
        arguments_to_exec = again;
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = exec_again, .sa_flags = SA_ONSTACK}, NULL);
        raise(SIGUSR1);
    }
    if (IS("odd-alignment")) assert((last = memalign(0, 1)) && (last = memalign(24, 1)) && (size_t)last % 32 == 0);
    if (IS("lose-main")) pthread_create(&(pthread_t){0}, NULL, hold_alone, NULL), pthread_exit(NULL);
    if (IS("failed-exec")) assert(execv("/", again) < 0 && errno == EACCES);
    if (IS("subreaper")) return prctl(PR_SET_CHILD_SUBREAPER, 1), execv(argv[2], argv + 2);
    if (IS("close-all")) {
        for (int descriptor = 3; descriptor < 1000; descriptor++) close(descriptor);
        for (int descriptor = 3; descriptor < 950; descriptor++) assert(dup(0) == descriptor);
    }
    if (IS("close-output")) return close(1), close(2), getchar(), 0;
    if (IS("wait")) {
        assert(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
        signal(SIGTERM, leave);
    }
    /* Like entering a user namespace, this works only with one thread, but it needs no privilege. */
    if (IS("unshare")) assert(unshare(CLONE_THREAD) == 0 && setuid(getuid()) == 0);
    if (IS("churn")) {
        pthread_t threads[4];
        alarm(180); /* It only ends a failing test. */
        puts("ready");
        fflush(stdout);
        for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, churn, NULL);
        for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    }
    if (IS("daemon")) assert(daemon(1, 1) == 0);
    if (IS("background") && fork() > 0) return 0;
    if (IS("auxv")) {
        char **end = environ;
        while (*end) end++;
        unsigned long *pair = (unsigned long *)(end + 1);
        while (pair[0] != AT_NULL && pair[0] != AT_PAGESZ) pair += 2;
        assert(pair[1] == (unsigned long)getpagesize());
    }
    if (IS("drop-root")) assert(setgid(65534) == 0 && setuid(65534) == 0);
    if (IS("undumpable")) assert(prctl(PR_SET_DUMPABLE, 0) == 0);
    if (IS("pthread-exit")) {
        pthread_t thread;
        pthread_create(&thread, NULL, outlive_main, NULL);
        pthread_exit(NULL);
    }
    if (IS("fork")) {
        for (int count = 0; count < 100; count++) {
            pid_t child = fork();
            last = malloc(2 << 20);
            free(last);
            if (child == 0) exit(7);
            int status;
            assert(wait(&status) == child && WEXITSTATUS(status) == 7);
        }
    }
    if (IS("mmap")) {
        memset(mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 64 << 20);
        return wait_for_input();
    }
    return hold();
}
