/* Calls that a second thread would break, so the agent's thread steps aside for them.
 *
 * The kernel lets only a process with one thread enter a user or mount namespace. And glibc repeats a change
 * of user in every thread, and aborts if the results differ, as they do once capabilities differ. */
#include "agent.h"

#include <dlfcn.h>
#include <errno.h>
#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#define CALL_ALONE(name, parameters, arguments)                        \
    DECLARE_NEXT(name)                                                 \
    EXPORT int name parameters {                                       \
        int cancellation;                                              \
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation); \
        bool was_stopped = thread_stop();                              \
        int result = next_##name() arguments;                          \
        int error = errno;                                             \
        if (was_stopped) thread_start();                               \
        pthread_setcancelstate(cancellation, NULL);                    \
        errno = error;                                                 \
        return result;                                                 \
    }

CALL_ALONE(unshare, (int flags), (flags))
CALL_ALONE(setns, (int descriptor, int type), (descriptor, type))
CALL_ALONE(setuid, (uid_t user), (user))
CALL_ALONE(setgid, (gid_t group), (group))
CALL_ALONE(seteuid, (uid_t user), (user))
CALL_ALONE(setegid, (gid_t group), (group))
CALL_ALONE(setreuid, (uid_t real, uid_t effective), (real, effective))
CALL_ALONE(setregid, (gid_t real, gid_t effective), (real, effective))
CALL_ALONE(setresuid, (uid_t real, uid_t effective, uid_t saved), (real, effective, saved))
CALL_ALONE(setresgid, (gid_t real, gid_t effective, gid_t saved), (real, effective, saved))
CALL_ALONE(setgroups, (size_t count, const gid_t *groups), (count, groups))
CALL_ALONE(initgroups, (const char *user, gid_t group), (user, group))
