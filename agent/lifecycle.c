/* What the agent does when the program starts, forks and ends. */
#include "agent.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The helper sends two a second while it writes the profile, so this is about a minute. */
#define MAX_HEARTBEATS 120

struct settings settings;
static struct stat first_stderr;

bool is_profiled_process(void) {
    return getpid() == settings.program;
}

bool has_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Lends the helper standard error for its messages, unless descriptor 2 has become something else. */
int open_notice(const char *kind) {
    struct stat now;
    bool is_same = fstat(STDERR_FILENO, &now) == 0 && now.st_dev == first_stderr.st_dev &&
                   now.st_ino == first_stderr.st_ino;
    int socket = channel_connect(HELPER_SOCKET);
    if (socket < 0 || channel_send(socket, kind, strlen(kind) + 1, is_same ? STDERR_FILENO : -1)) return socket;
    close(socket);
    return -1;
}

/* Returns the new end. */
static char **remove_entries(char **entry, int count) {
    while ((entry[0] = entry[count])) entry++;
    return entry;
}

/* Go's runtime, for one, finds the auxiliary vector by walking past the end of the environment. */
static void pad_auxiliary_vector(char **gap) {
    _Static_assert(ADDED_ENTRIES % 2 == 0, "the vector is made of pairs");
    for (int index = 0; index < ADDED_ENTRIES; index++) gap[index] = (char *)AT_IGNORE;
}

/* Edits the array itself, because shells bring their own unsetenv. Returns the descriptor that the agent
 * was loaded from, or -1. */
static int take_added_entries(void) {
    if (!environ || !environ[0] || !has_prefix(environ[0], SETTINGS_PREFIX)) return -1;
    char **preload = NULL;
    for (char **entry = environ; *entry; entry++) {
        if (has_prefix(*entry, "LD_PRELOAD=")) preload = entry;
    }
    const char *last_slash = preload ? strrchr(*preload, '/') : NULL;
    if (!last_slash || preload - environ < ADDED_ENTRIES - 1) return -1;
    if (sscanf(environ[0], SETTINGS_PREFIX "%d,%d,%u,%d,%63s", &settings.program, &settings.helper,
               &settings.helper_user, &settings.reports_exit, settings.channel) != 5) {
        settings.program = 0;
    }
    remove_entries(preload, 1);
    pad_auxiliary_vector(remove_entries(environ, ADDED_ENTRIES - 1) + 1);
    return atoi(last_slash + 1);
}

/* If it leaves children behind, the user must hear that profiling ends. */
static void report_exit_later(void) {
    settings.reports_exit = true;
}

/* After pthread_exit in main, a process ends with its last thread, which must not be ours. */
static void leave_with_main_thread(void *unused) {
    (void)unused;
    thread_stop();
}

__attribute__((constructor)) static void start(void) {
    int error = errno;
    allocator_probe();
    int loaded_from = take_added_entries();
    if (is_profiled_process()) {
        close(loaded_from);
        fstat(STDERR_FILENO, &first_stderr);
        /* Nobody reads a forked child's samples, so it need not pay for them. */
        pthread_atfork(NULL, report_exit_later, allocator_pause_sampling);
        pthread_key_t key;
        if (pthread_key_create(&key, leave_with_main_thread) == 0) pthread_setspecific(key, &settings);
        thread_start();
    }
    errno = error;
}

/* The helper asks the agent's thread for the dump, so this is safe in a signal handler too. */
static void take_leave(const char *notice) {
    if (!is_profiled_process() || !thread_is_running()) return;
    settings.reports_exit = false;
    int socket = open_notice(notice);
    if (socket < 0) return;
    char heartbeat;
    for (int count = 0; count < MAX_HEARTBEATS && channel_receive(socket, &heartbeat, 1, NULL) == 1; count++) {}
    close(socket);
}

__attribute__((destructor)) static void report_exit(void) {
    if (settings.reports_exit) take_leave(NOTICE_EXIT);
}

/* The parent ends inside the C library, where the agent does not see it. */
DECLARE_NEXT(daemon)
EXPORT int daemon(int keeps_directory, int keeps_streams) {
    take_leave(NOTICE_DAEMON);
    return next_daemon()(keeps_directory, keeps_streams);
}

EXPORT void _exit(int status) {
    report_exit();
    for (;;) syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status) {
    _exit(status);
}
