/* Follows the first process through exec, and with `--children all` the others too.
 *
 * The helper looks at the next program, and answers with a copy of the agent and the entries that load it.
 * With no answer, the exec goes ahead unchanged. Nothing here allocates. */
#include "agent.h"

#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_ANSWER_BYTES 8192
#define ROOM_FOR_NUMBER "//////////"

/* glibc declares it only from 2.34. */
int execveat(int directory, const char *path, char *const argv[], char *const envp[], int flags);

DECLARE_NEXT(execve)
DECLARE_NEXT(execvpe)
DECLARE_NEXT(fexecve)
DECLARE_NEXT(execveat)
DECLARE_NEXT(posix_spawn)
DECLARE_NEXT(posix_spawnp)

struct call {
    enum { BY_PATH, BY_SEARCH, BY_DESCRIPTOR, BY_DIRECTORY } kind;
    int descriptor;
    const char *path;
    char *const *argv;
    int flags;
    /* It starts a child, and does not replace this process. */
    const struct spawn {
        pid_t *child;
        const posix_spawn_file_actions_t *actions;
        const posix_spawnattr_t *attributes;
    } *spawn;
};

static int perform(struct call call, char *const envp[]) {
    if (call.spawn) {
        __typeof__(posix_spawn) *spawn = call.kind == BY_SEARCH ? next_posix_spawnp() : next_posix_spawn();
        return spawn(call.spawn->child, call.path, call.spawn->actions, call.spawn->attributes, call.argv, envp);
    }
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

static void write_number_before(char *end, int number) {
    do *--end = '0' + number % 10;
    while (number /= 10);
}

/* Slashes stand in for the digits that a number does not need. */
static void append_number(char *path, int number) {
    write_number_before(stpcpy(path + strlen(path), ROOM_FOR_NUMBER), number);
}

static bool send_text(int socket, const char *text) {
    return channel_send(socket, text, strlen(text) + 1, -1);
}

/* What a relative path starts from. */
static bool send_base(int socket, struct call call, char base[PATH_MAX]) {
    if (call.kind >= BY_DESCRIPTOR && call.descriptor >= 0) {
        append_number(strcpy(base, "/proc/"), getpid());
        append_number(strcat(base, "/fd/"), call.descriptor);
    } else if (!getcwd(base, PATH_MAX)) {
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

/* The texts of an answer: the added entries, and the agent's path as it is in the last of them. */
#define ANSWER_TEXTS (ADDED_ENTRIES + 1)

/* Fills `answer` and points `texts` into it. For the first process, it also sets the agent's descriptor. */
static bool ask_helper(struct call call, char *const envp[], char *answer, char **texts, int *agent) {
    int socket = open_notice(call.spawn ? NOTICE_SPAWN : NOTICE_EXEC);
    if (socket < 0) return false;
    bool is_sent = send_base(socket, call, answer) && send_text(socket, call.path) &&
                   send_text(socket, search_path(call));
    for (; is_sent && envp && *envp; envp++) is_sent = send_text(socket, *envp);
    shutdown(socket, SHUT_WR);

    int count = 0;
    ssize_t length = 0, received = -1;
    while (is_sent && (received = channel_receive(socket, answer + length, MAX_ANSWER_BYTES - length, agent)) > 0) {
        length += received;
    }
    close_descriptor(socket);
    for (char *at = answer, *end; count < ANSWER_TEXTS && (end = memchr(at, 0, answer + length - at));) {
        texts[count++] = at;
        at = end + 1;
    }
    *agent = move_out_of_the_way(*agent);
    return count == ANSWER_TEXTS;
}

/* The path ends in room for the descriptor's number. */
static bool pass_on(int agent, char *path, char *preload) {
    char *copy = strstr(preload, path);
    if (!copy) return false;
    write_number_before(copy + strlen(path), agent);
    write_number_before(path + strlen(path), agent);
    return fcntl(agent, F_SETFD, 0) == 0;
}

static int follow(struct call call, char *const envp[]) {
    bool is_prepared = envp && envp[0] && has_prefix(envp[0], SETTINGS_PREFIX);
    bool is_followed = (!call.spawn && is_first_process()) || (settings.follows_execs && heaplens_is_recording());
    if (!is_followed || is_prepared || !sandbox_allows_another_agent()) return perform(call, envp);

    /* A crash handler may call exec on a small stack. A child of vfork could never give the buffer back. */
    static char buffer[MAX_ANSWER_BYTES];
    static bool is_buffer_taken;
    bool has_buffer = is_first_process() && !__atomic_test_and_set(&is_buffer_taken, __ATOMIC_ACQUIRE);
    char *answer = has_buffer ? buffer : alloca(MAX_ANSWER_BYTES), *texts[ANSWER_TEXTS];
    int agent = -1;
    bool can_load = ask_helper(call, envp, answer, texts, &agent) &&
                    (agent < 0 || pass_on(agent, texts[ADDED_ENTRIES], texts[ADDED_ENTRIES - 1])) &&
                    /* After chroot there may be no /proc, and after a change of user no right to the helper's. */
                    access(texts[ADDED_ENTRIES], R_OK) == 0;
    size_t count = 0;
    while (envp && envp[count]) count++;
    char **entries = alloca((count + ADDED_ENTRIES + 1) * sizeof *entries), **end = entries;
    if (can_load) {
        for (int index = 0; index < ADDED_ENTRIES - 1; index++) *end++ = texts[index];
        for (size_t index = 0; index < count; index++) *end++ = envp[index];
        *end++ = texts[ADDED_ENTRIES - 1];
        *end = NULL;
    }
    int result = perform(call, can_load ? entries : envp), error = errno;
    if (agent >= 0) close_descriptor(agent);
    if (has_buffer) __atomic_clear(&is_buffer_taken, __ATOMIC_RELEASE);
    errno = error;
    return result;
}

#define SPAWN(name, how)                                                                                      \
    EXPORT int name(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,                \
                    const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {            \
        struct spawn spawn = {child, actions, attributes};                                                    \
        return follow((struct call){.kind = how, .path = path, .argv = argv, .spawn = &spawn}, envp);         \
    }

SPAWN(posix_spawn, BY_PATH)
SPAWN(posix_spawnp, BY_SEARCH)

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
    return follow((struct call){BY_DIRECTORY, directory, path, argv, flags, NULL}, envp);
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
