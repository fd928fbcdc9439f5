/* The thread that answers the helper. It takes no signals, and has a descriptor table of its own. */
#include "agent.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define UNSHARE_FIRST 2U

static pthread_t thread;
static pid_t thread_id;
static sem_t has_started;
static atomic_bool is_running, should_stop;

/* Before Linux 5.9 this fails, and the thread's few descriptors live in the program's table. */
static bool leave_descriptor_table(void) {
    return syscall(SYS_close_range, 0U, ~0U, UNSHARE_FIRST) == 0;
}

static ino_t identity_of(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static void answer(int socket) {
    struct request request;
    if (channel_receive(socket, &request, sizeof request, NULL) != sizeof request) return;
    /* The helper gave up on it while the program was stopped. */
    struct pollfd hang_up = {.fd = socket};
    if (poll(&hang_up, 1, 0) != 0) return;
    struct reply reply = {0};
    int file = allocator_answer(request, &reply);
    channel_send(socket, &reply, sizeof reply, file);
    if (file >= 0) close(file);
}

static void *serve(void *unused) {
    thread_id = syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "heaplens");
    allocator_sample_this_thread(false);
    bool has_own_table = leave_descriptor_table();
    int listener = channel_listen(AGENT_SOCKET);
    ino_t identity = identity_of(listener);
    sem_post(&has_started);

    while (listener >= 0 && !should_stop) {
        /* In a shared table the program may close the listener and reuse its number. */
        struct pollfd waiting = {.fd = listener, .events = POLLIN};
        int ready = poll(&waiting, 1, has_own_table ? -1 : 500);
        if (identity_of(listener) != identity) {
            listener = channel_listen(AGENT_SOCKET);
            identity = identity_of(listener);
        } else if (ready > 0) {
            int socket = channel_accept(listener);
            if (socket >= 0) {
                answer(socket);
                close(socket);
            } else if (errno != EACCES) {
                usleep(100000);
            }
        } else if (ready < 0 && errno != EINTR) {
            usleep(100000);
        }
    }
    if (listener >= 0) close(listener);
    return unused;
}

void thread_start(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool was_sampled = allocator_sample_this_thread(false);
    should_stop = false;
    sem_init(&has_started, 0, 0);
    bool was_created = pthread_create(&thread, NULL, serve, NULL) == 0;
    while (was_created && sem_wait(&has_started) != 0) {}
    /* Only now may another thread stop it and start the next, which resets the semaphore. */
    is_running = was_created;
    allocator_sample_this_thread(was_sampled);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* True if this call stopped it. Of several callers at once, only one does. */
bool thread_stop(void) {
    if (!is_profiled_process() || !atomic_exchange(&is_running, false)) return false;
    should_stop = true;
    int wake_up = channel_connect(AGENT_SOCKET);
    if (wake_up >= 0) close(wake_up);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 5;
    if (pthread_timedjoin_np(thread, NULL, &deadline) != 0) {
        should_stop = false;
        is_running = true;
        return false;
    }
    /* The kernel counts a thread for a moment after it can be joined. */
    for (int tries = 0; tries < 1000 && syscall(SYS_tgkill, settings.program, thread_id, 0) == 0; tries++) {
        usleep(100);
    }
    return true;
}

bool thread_is_running(void) {
    return is_running;
}
