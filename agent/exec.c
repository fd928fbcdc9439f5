/* Follows the profiled process through exec. Its children exec without the agent.
 *
 * The helper looks at the next program, and answers with a copy of the agent and the entries that load it.
 * With no answer, the exec goes ahead unchanged. Nothing here allocates. */
#include "agent.h"

#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_ANSWER_BYTES 8192
#define MAX_NUMBER 12

/* glibc declares it only from 2.34. */
int execveat(int directory, const char *path, char *const argv[], char *const envp[], int flags);

DECLARE_NEXT(execve)
DECLARE_NEXT(execvpe)
DECLARE_NEXT(fexecve)
DECLARE_NEXT(execveat)

struct call {
    enum { BY_PATH, BY_SEARCH, BY_DESCRIPTOR, BY_DIRECTORY } kind;
    int descriptor;
    const char *path;
    char *const *argv;
    int flags;
};

static int perform(struct call call, char *const envp[]) {
    switch (call.kind) {
    case BY_PATH: return next_execve()(call.path, call.argv, envp);
    case BY_SEARCH: return next_execvpe()(call.path, call.argv, envp);
    case BY_DESCRIPTOR: return next_fexecve()(call.descriptor, call.argv, envp);
    default:
        if (next_execveat()) return next_execveat()(call.descriptor, call.path, call.argv, envp, call.flags);
        errno = ENOSYS;
        return -1;
    }
}

static void append_number(char *text, int number) {
    char digits[MAX_NUMBER] = {0}, *first = digits + sizeof digits - 1;
    do *--first = '0' + number % 10;
    while (number /= 10);
    strcat(text, first);
}

static bool send_text(int socket, const char *text) {
    return channel_send(socket, text, strlen(text) + 1, -1);
}

/* What a relative path starts from. */
static bool send_base(int socket, struct call call) {
    char base[PATH_MAX] = "";
    if (call.kind >= BY_DESCRIPTOR && call.descriptor >= 0) {
        append_number(strcpy(base, "/proc/"), settings.program);
        append_number(strcat(base, "/fd/"), call.descriptor);
    } else if (!getcwd(base, sizeof base)) {
        base[0] = '\0';
    }
    return send_text(socket, base);
}

/* The caller's own PATH if the call searches it, in the form of an entry; else nothing. */
static const char *search_path(struct call call) {
    if (call.kind != BY_SEARCH) return "";
    for (char **entry = environ; entry && *entry; entry++) {
        if (has_prefix(*entry, "PATH=")) return *entry;
    }
    return "PATH=/bin:/usr/bin";
}

/* Fills `answer` and returns the agent's descriptor, or -1. */
static int ask_helper(struct call call, char *const envp[], char *answer, char **added) {
    int socket = open_notice(NOTICE_EXEC);
    if (socket < 0) return -1;
    bool is_sent = send_base(socket, call) && send_text(socket, call.path) && send_text(socket, search_path(call));
    for (; is_sent && envp && *envp; envp++) is_sent = send_text(socket, *envp);
    shutdown(socket, SHUT_WR);

    int agent = -1, count = 0;
    ssize_t length = 0, received = -1;
    while (is_sent && (received = channel_receive(socket, answer + length, MAX_ANSWER_BYTES - length, &agent)) > 0) {
        length += received;
    }
    close(socket);
    for (char *at = answer, *end; count < ADDED_ENTRIES && (end = memchr(at, 0, answer + length - at));) {
        added[count++] = at;
        at = end + 1;
    }
    if (agent < 0 || count == ADDED_ENTRIES) return move_out_of_the_way(agent);
    close(agent);
    return -1;
}

static int follow(struct call call, char *const envp[]) {
    bool is_prepared = envp && envp[0] && has_prefix(envp[0], SETTINGS_PREFIX);
    if (!is_profiled_process() || is_prepared) return perform(call, envp);

    char *answer = alloca(MAX_ANSWER_BYTES + MAX_NUMBER), *added[ADDED_ENTRIES];
    int agent = ask_helper(call, envp, answer, added);
    if (agent < 0) return perform(call, envp);

    size_t count = 0;
    while (envp && envp[count]) count++;
    char **entries = alloca((count + ADDED_ENTRIES + 1) * sizeof *entries), **next = entries;
    char *preload = added[ADDED_ENTRIES - 1];
    append_number(preload, agent);
    for (int index = 0; index < ADDED_ENTRIES - 1; index++) *next++ = added[index];
    for (size_t index = 0; index < count; index++) *next++ = envp[index];
    *next++ = preload;
    *next = NULL;

    /* After chroot there may be no /proc to load it from. */
    bool can_load = access(strrchr(preload, ':') + 1, R_OK) == 0 && fcntl(agent, F_SETFD, 0) == 0;
    perform(call, can_load ? entries : envp);
    int error = errno;
    close(agent);
    errno = error;
    return -1;
}

EXPORT int execve(const char *path, char *const argv[], char *const envp[]) {
    return follow((struct call){.kind = BY_PATH, .path = path, .argv = argv}, envp);
}

EXPORT int execvpe(const char *file, char *const argv[], char *const envp[]) {
    return follow((struct call){.kind = BY_SEARCH, .path = file, .argv = argv}, envp);
}

EXPORT int fexecve(int descriptor, char *const argv[], char *const envp[]) {
    return follow((struct call){.kind = BY_DESCRIPTOR, .descriptor = descriptor, .path = "", .argv = argv}, envp);
}

EXPORT int execveat(int directory, const char *path, char *const argv[], char *const envp[], int flags) {
    return follow((struct call){BY_DIRECTORY, directory, path, argv, flags}, envp);
}

EXPORT int execv(const char *path, char *const argv[]) {
    return follow((struct call){.kind = BY_PATH, .path = path, .argv = argv}, environ);
}

EXPORT int execvp(const char *file, char *const argv[]) {
    return follow((struct call){.kind = BY_SEARCH, .path = file, .argv = argv}, environ);
}

static int follow_list(struct call call, const char *first, va_list rest, bool ends_with_envp) {
    va_list counted;
    va_copy(counted, rest);
    size_t count = 0;
    for (const char *argument = first; argument; argument = va_arg(counted, char *)) count++;
    va_end(counted);

    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t index = 1; index <= count; index++) argv[index] = va_arg(rest, char *);
    call.argv = argv;
    return follow(call, ends_with_envp ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(name, how, ends_with_envp)                                                        \
    EXPORT int name(const char *path, const char *first, ...) {                                     \
        va_list rest;                                                                               \
        va_start(rest, first);                                                                      \
        int result = follow_list((struct call){.kind = how, .path = path}, first, rest, ends_with_envp); \
        va_end(rest);                                                                               \
        return result;                                                                              \
    }

EXEC_LIST(execl, BY_PATH, false)
EXEC_LIST(execlp, BY_SEARCH, false)
EXEC_LIST(execle, BY_PATH, true)
