/* What the agent does when it is loaded, and when the program forks and ends. */
#include "agent.h"

#include <errno.h>
#include <fcntl.h>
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
static bool is_decided;

/* `heaplens attach` writes the journal's descriptor here before the agent is loaded. */
EXPORT volatile int heaplens_attached_journal = -1;

bool is_first_process(void) {
    return settings.program != 0 && getpid() == settings.program;
}

bool has_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int connect_and_tell(const char *kind, int attached) {
    int socket = channel_connect();
    if (socket < 0 || channel_send(socket, kind, strlen(kind) + 1, attached)) return socket;
    close_descriptor(socket);
    return -1;
}

/* Lends the helper standard error for its messages, unless descriptor 2 has become something else. */
int open_notice(const char *kind) {
    if (!sandbox_allows_notices()) return -1;
    struct stat now;
    bool is_same = syscall(SYS_fstat, STDERR_FILENO, &now) == 0 && now.st_dev == first_stderr.st_dev &&
                   now.st_ino == first_stderr.st_ino;
    return connect_and_tell(kind, is_same ? STDERR_FILENO : -1);
}

/* If it leaves children behind, the user must hear that profiling ends. */
static void report_exit_later(void) {
    settings.reports_exit = true;
}

static void record_into(int journal, bool is_preloaded) {
    static bool follows_forks;
    if (!allocator_record(journal, is_preloaded) || follows_forks) return;
    follows_forks = pthread_atfork(NULL, report_exit_later, hooks_after_fork) == 0;
}

/* Trades the right to read this process's memory, which the helper may lack, for the journal. */
static int fetch_journal(void) {
    int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC), journal = -1;
    int socket = connect_and_tell(NOTICE_LOAD, memory);
    char answer;
    if (socket >= 0) channel_receive(socket, &answer, 1, &journal), close_descriptor(socket);
    if (memory >= 0) close_descriptor(memory);
    return journal;
}

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);
DECLARE_NEXT(__register_atfork)

int register_fork_handlers(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library) {
    return next___register_atfork()(prepare, parent, child, library);
}

/* What pthread_atfork calls. At a fork, glibc locks its malloc last and unlocks it first, so that other handlers may
 * allocate, or wait for a thread that does. jemalloc is the same only if its handlers are registered first. */
EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library) {
    allocator_find(true);
    if (allocator_is_bundled()) hooks_aside(start_if_preloaded);
    return register_fork_handlers(prepare, parent, child, library);
}

/* glibc locks its list of streams after the handlers have run, and a thread that has a stream locked may be waiting
 * for jemalloc. The lock is recursive, so it can be taken ahead of jemalloc's. */
static void lock_streams_first_at_fork(void) {
    void *lock = find_first("_IO_list_lock"), *unlock = find_first("_IO_list_unlock");
    void *reset = find_first("_IO_list_resetlock");
    if (lock && unlock && reset) pthread_atfork(lock, unlock, reset);
}

/* Other libraries' constructors run before the agent's, so the first allocation calls this too. */
void start_if_preloaded(void) {
    if (is_decided || !environ) return;
    is_decided = true;
    int error = errno;
    if (environ[0] && sscanf(environ[0], SETTINGS_PREFIX "%d,%d,%d,%63s", &settings.program, &settings.reports_exit,
                             &settings.follows_execs, settings.channel) == 4) {
        allocator_find(true);
        /* jemalloc reads its options now, while the added entries are there. */
        next.free(next.malloc(1));
        syscall(SYS_fstat, STDERR_FILENO, &first_stderr);
        int journal = is_first_process() || settings.follows_execs ? fetch_journal() : -1;
        if (journal >= 0) record_into(journal, true), close_descriptor(journal);
        if (allocator_is_bundled()) lock_streams_first_at_fork();
    }
    errno = error;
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

/* Edits the array itself, because shells bring their own unsetenv. */
static void remove_added_entries(char **entries) {
    if (!entries || !entries[0] || !has_prefix(entries[0], SETTINGS_PREFIX)) return;
    char **preload = NULL;
    for (char **entry = entries; *entry; entry++) {
        if (has_prefix(*entry, "LD_PRELOAD=")) preload = entry;
    }
    if (!preload || preload - entries < ADDED_ENTRIES - 1) return;
    remove_entries(preload, 1);
    char **end = remove_entries(entries, ADDED_ENTRIES - 1);
    pad_auxiliary_vector(end + 1);
}

/* The loader's name for the agent is a descriptor's path. The number gets another use, and a debugger that opened it
 * could wait on a pipe for ever. Every such path is longer than this name. */
static void rename_own_file(void) {
    struct module agent;
    if (find_module(rename_own_file, &agent) && has_prefix(agent.path, "/proc/")) strcpy((char *)agent.path, "heaplens");
}

/* A child loads the agent from the helper's descriptor instead. */
static void close_own_file(void) {
    char own[32];
    struct module agent;
    snprintf(own, sizeof own, "/proc/%d/fd/", getpid());
    if (!find_module(close_own_file, &agent) || !has_prefix(agent.path, own)) return;
    close_descriptor(atoi(strrchr(agent.path, '/') + 1));
}

static int journal_to_attach;

static void attach(void) {
    record_into(journal_to_attach, false);
}

/* For `heaplens attach`, in a process that has the agent already. */
EXPORT void heaplens_attach(int journal) {
    journal_to_attach = journal;
    hooks_aside(attach);
}

__attribute__((constructor)) static void start(void) {
    int error = errno;
    if (heaplens_attached_journal >= 0) {
        is_decided = true;
        sandbox_redirect();
        allocator_redirect(false);
        heaplens_attach(heaplens_attached_journal);
    } else {
        hooks_aside(start_if_preloaded);
        if (!allocator_redirect(true)) heaplens_confine(true);
        remove_added_entries(environ);
        close_own_file();
    }
    rename_own_file();
    errno = error;
}

/* The helper has all that it needs in the journal, so this is safe in a signal handler too. */
static void take_leave(const char *notice) {
    if (!is_first_process()) return;
    settings.reports_exit = false;
    int socket = open_notice(notice);
    if (socket < 0) return;
    char heartbeat;
    for (int count = 0; count < MAX_HEARTBEATS && channel_receive(socket, &heartbeat, 1, NULL) == 1; count++) {}
    close_descriptor(socket);
}

__attribute__((destructor)) static void report_exit(void) {
    if (settings.reports_exit) take_leave(NOTICE_EXIT);
    heaplens_leave();
}

/* The parent ends inside the C library, where the agent does not see it. */
DECLARE_NEXT(daemon)
EXPORT int daemon(int keeps_directory, int keeps_streams) {
    take_leave(NOTICE_DAEMON);
    return next_daemon()(keeps_directory, keeps_streams);
}

DECLARE_NEXT(_exit)
EXPORT void _exit(int status) {
    report_exit();
    for (;;) next__exit()(status);
}

EXPORT void _Exit(int status) {
    _exit(status);
}
