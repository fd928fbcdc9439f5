/* Keeps the agent inside the program's own seccomp sandbox, which may kill for a call that the program never makes.
 *
 * The agent sees the filters that are installed through the C library. The linker leads the system calls of the
 * recorder and of the bundled jemalloc here, and one that a filter would not allow fails without being made. */
#include "agent.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_FILTERS 16
#define MAX_INSTRUCTIONS 8192
#define SET_MODE_STRICT 0
#define SET_MODE_FILTER 1
#define ON_EVERY_THREAD 1

static struct sock_filter instructions[MAX_INSTRUCTIONS];
static struct filter {
    size_t first, length;
    /* The thread that installed it, or zero if every thread got it. */
    pthread_t thread;
} filters[MAX_FILTERS];
static size_t filter_count, instruction_count;
static bool allows_nothing;

DECLARE_NEXT(syscall)

static bool allows(long number, const long arguments[6]) {
    size_t count = __atomic_load_n(&filter_count, __ATOMIC_ACQUIRE);
    for (const struct filter *filter = filters; filter < filters + count && filter < filters + MAX_FILTERS; filter++) {
        size_t length = __atomic_load_n(&filter->length, __ATOMIC_ACQUIRE);
        /* Another thread's filter may not be this one's too, and to refuse this call is to make malloc fail. */
        if (number == SYS_mmap && filter->thread && filter->thread != pthread_self()) continue;
        if (length && !heaplens_filter_allows(instructions + filter->first, length, number, arguments)) return false;
    }
    return !allows_nothing;
}

#define ALLOWS(name, ...) allows(SYS_##name, (long[6]){__VA_ARGS__})

bool sandbox_allows_notices(void) {
    return ALLOWS(fstat, 2) && ALLOWS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC) && ALLOWS(fcntl, 3, F_DUPFD_CLOEXEC) &&
           ALLOWS(setsockopt, 3, SOL_SOCKET, SO_RCVTIMEO) && ALLOWS(setsockopt, 3, SOL_SOCKET, SO_SNDTIMEO) &&
           ALLOWS(getsockopt, 3, SOL_SOCKET, SO_PEERCRED) && ALLOWS(connect, 3) && ALLOWS(sendmsg, 3, 0, MSG_NOSIGNAL) &&
           ALLOWS(recvmsg, 3, 0, MSG_CMSG_CLOEXEC) && ALLOWS(close, 3);
}

/* The agent of the next program would not know the filters. */
bool sandbox_allows_another_agent(void) {
    return ALLOWS(shutdown, 3) && ALLOWS(getcwd, 0) && ALLOWS(getpid, 0) && ALLOWS(getppid, 0) && ALLOWS(gettid, 0) &&
           ALLOWS(prctl, PR_GET_NAME) && ALLOWS(futex, 0) && ALLOWS(nanosleep, 0) && ALLOWS(rt_sigprocmask, -1) &&
           ALLOWS(rt_sigaction, 0) && ALLOWS(madvise, 0, 0, MADV_DONTNEED) && ALLOWS(mremap, 0) && ALLOWS(uname, 0) &&
           ALLOWS(sched_getaffinity, 0) && ALLOWS(timer_create, 0);
}

static long call(long number, const long *with) {
    return next_syscall()(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}

static long call_if_allowed(long number, const long arguments[6]) {
    if (allows(number, arguments)) return call(number, arguments);
    /* The unwinder asks with this one whether a page can be read. */
    if (number == SYS_rt_sigprocmask) heaplens_confine(false);
    errno = EPERM;
    return -1;
}

#define CALL_IF_ALLOWED(name, ...) call_if_allowed(SYS_##name, (long[6]){__VA_ARGS__})

long __wrap_syscall(long number, long first, long second, long third, long fourth, long fifth, long sixth) {
    /* A CPU profile needs more calls than the one that begins it. */
    bool is_timer_useless = number == SYS_timer_create && !(ALLOWS(timer_delete, 0) && ALLOWS(rt_sigreturn, 0) &&
                                                            ALLOWS(clock_gettime, 3));
    return call_if_allowed(is_timer_useless ? -1 : number, (long[6]){first, second, third, fourth, fifth, sixth});
}

#define WRAP(name)                                                                                   \
    long __wrap_##name(long first, long second, long third, long fourth, long fifth, long sixth) { \
        return CALL_IF_ALLOWED(name, first, second, third, fourth, fifth, sixth);                    \
    }
WRAP(mmap)
WRAP(munmap)
WRAP(mremap)
WRAP(mprotect)
WRAP(madvise)
WRAP(prctl)
WRAP(getppid)
WRAP(sched_yield)

pid_t __wrap_getpid(void) {
    static pid_t last_known;
    if (ALLOWS(getpid, 0)) last_known = next_syscall()(SYS_getpid);
    return last_known;
}

int __real_sigaction(int signal, const void *action, void *old);
int __wrap_sigaction(int signal, const void *action, void *old) {
    if (ALLOWS(rt_sigaction, signal)) return __real_sigaction(signal, action, old);
    errno = EPERM;
    return -1;
}

/* It counts from just before it is installed, since other threads may get it too. */
static long install(const struct sock_fprog *program, long number, const long *arguments) {
    size_t index = __atomic_fetch_add(&filter_count, 1, __ATOMIC_ACQ_REL);
    size_t first = __atomic_fetch_add(&instruction_count, program->len, __ATOMIC_RELAXED);
    if (index >= MAX_FILTERS || first + program->len > MAX_INSTRUCTIONS) {
        heaplens_confine(true);
        return call(number, arguments);
    }
    memcpy(instructions + first, program->filter, program->len * sizeof *instructions);
    filters[index].first = first;
    filters[index].thread = number == SYS_seccomp && arguments[1] & ON_EVERY_THREAD ? 0 : pthread_self();
    __atomic_store_n(&filters[index].length, program->len, __ATOMIC_RELEASE);
    long result = call(number, arguments);
    if (result < 0) __atomic_store_n(&filters[index].length, 0, __ATOMIC_RELEASE);
    return result;
}

static long watch(long number, const long *arguments) {
    bool is_prctl = number == SYS_prctl && (int)arguments[0] == PR_SET_SECCOMP;
    if (!is_prctl && number != SYS_seccomp) return call(number, arguments);
    int mode = is_prctl ? arguments[1] - SECCOMP_MODE_STRICT : arguments[0];
    const struct sock_fprog *program = (const void *)arguments[2];
    /* libseccomp finds out what the kernel knows by calls that are meant to fail. */
    if (mode == SET_MODE_FILTER && program && program->filter) return install(program, number, arguments);
    if (mode != SET_MODE_STRICT || (!is_prctl && arguments[1] != 0)) return call(number, arguments);
    heaplens_confine(true);
    allows_nothing = true;
    long result = call(number, arguments);
    allows_nothing = result == 0;
    return result;
}

static long watch_syscall(long number, ...) {
    long arguments[6];
    va_list rest;
    va_start(rest, number);
    for (int index = 0; index < 6; index++) arguments[index] = va_arg(rest, long);
    va_end(rest);
    return watch(number, arguments);
}

static int watch_prctl(int option, ...) {
    long arguments[6] = {option};
    va_list rest;
    va_start(rest, option);
    for (int index = 1; index < 5; index++) arguments[index] = va_arg(rest, long);
    va_end(rest);
    return watch(SYS_prctl, arguments);
}

EXPORT long syscall(long number, ...) __attribute__((alias("watch_syscall")));
EXPORT int prctl(int option, ...) __attribute__((alias("watch_prctl")));

/* The exports of an agent that is loaded late come after the C library's. */
void sandbox_redirect(void) {
    struct module libc;
    if (!find_module(next_syscall(), &libc)) return;
    struct redirection all[] = {{next_syscall(), watch_syscall}, {find_in(&libc, "prctl"), watch_prctl}};
    redirect(&libc, all, sizeof all / sizeof *all, true);
}
