/* Gets into the state that argv[1] names, in which a stop, a signal or a borrowed thread would do harm. It says
 * `ready`, and aborts if anything is not as it would be alone. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void pass_gate(void);

#ifdef PLUGIN
__attribute__((constructor)) static void load(void) {
    pass_gate();
}
#else

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static volatile sig_atomic_t is_pausing, was_signalled;
static int ends[2];
static char data[8 << 20];
static void (*volatile release)(void *);
void *volatile last;

static void say_ready(void) {
    assert(write(1, "ready\n", 6) == 6);
}

void pass_gate(void) {
    say_ready();
    pthread_mutex_lock(&gate);
}

static void *load(void *path) {
    return dlopen(path, RTLD_NOW);
}

/* The agent calls this while it is being loaded. */
unsigned long __getauxval(unsigned long type);
unsigned long getauxval(unsigned long type) {
    if (is_pausing) raise(SIGUSR1);
    return __getauxval(type);
}

static void note_signal(int signal) {
    is_pausing = 0, was_signalled = signal;
}

static void *spin(void *unused) {
    for (;;) free(last = malloc(1000));
    return unused;
}

/* Each block is larger than the one before, and has another address. */
static void *free_through_copy(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (say_ready(); read(0, &(char){0}, 1) == 1; say_ready()) {
        for (int count = 0; count < 200; count++) release(last = malloc((64 << 20) + count * 4096));
    }
    exit(unused != NULL);
}

int main(int argc, char **argv) {
#define IS(name) (strcmp(argv[1], name) == 0)
    assert(argc > 1 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    alarm(120); /* It only ends a failing test. */
    pthread_t thread;
    pthread_mutex_lock(&gate);
    if (IS("loading")) {
        pthread_create(&thread, NULL, load, argv[2]);
        assert(sleep(1) == 0 && pthread_mutex_unlock(&gate) == 0 && pthread_join(thread, NULL) == 0);
    }
    if (IS("receiving")) {
        if (fork() == 0) _exit(write(ends[1], data, 4) != 4 || (say_ready(), sleep(1)) || write(ends[1], data, 4) != 4);
        assert(recv(ends[0], data, 8, MSG_WAITALL) == 8);
    }
    if (IS("writing")) {
        if (fork() == 0) {
            say_ready();
            for (size_t left = sizeof data; left > 0; usleep(300)) left -= read(ends[1], data, 4096);
            _exit(0);
        }
        assert(write(ends[0], data, sizeof data) == sizeof data);
    }
    if (IS("pausing")) {
        signal(SIGUSR1, note_signal);
        for (is_pausing = 1, say_ready(); !was_signalled;) pause();
    }
    if (IS("sigwait")) {
        sigset_t all;
        int signal;
        sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
        pthread_create(&thread, NULL, spin, NULL);
        say_ready();
        _exit(sigwait(&all, &signal) == 0 ? signal : 1);
    }
    if (IS("copied-free")) {
        release = free;
        pthread_create(&thread, NULL, free_through_copy, NULL);
        pthread_mutex_lock(&gate);
    }
    while (read(0, &(char){0}, 1) > 0) {}
}
#endif
