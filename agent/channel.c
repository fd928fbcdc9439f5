/* The helper's abstract Unix socket, which needs no writable directory. It has no permissions either, so each side
 * asks the kernel who the other is. All of this is safe in a signal handler.
 *
 * Calls that the C library makes cancellation points go straight to the kernel, since exec and _exit are none. */
#include "agent.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static const struct timeval TIMEOUT = {.tv_sec = 2};

union attachment {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

void close_descriptor(int descriptor) {
    syscall(SYS_close, descriptor);
}

static bool limit_waits(int socket) {
    return setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &TIMEOUT, sizeof TIMEOUT) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &TIMEOUT, sizeof TIMEOUT) == 0;
}

static struct ucred peer_of(int socket) {
    struct ucred peer = {.pid = -1};
    socklen_t size = sizeof peer;
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

/* Programs count on the low numbers, and shells name them outright. */
int move_out_of_the_way(int descriptor) {
    int moved = descriptor < 0 ? -1 : fcntl(descriptor, F_DUPFD_CLOEXEC, 900);
    if (moved < 0) return descriptor;
    close_descriptor(descriptor);
    return moved;
}

/* The first process opened the helper's listener, while it was still `heaplens run`. */
int channel_connect(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = stpcpy(address.sun_path + 1, settings.channel) - (char *)&address;
    int connection = move_out_of_the_way(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (connection < 0) return -1;
    bool is_connected = limit_waits(connection) && syscall(SYS_connect, connection, &address, size) == 0;
    if (is_connected && peer_of(connection).pid == settings.program) return connection;
    close_descriptor(connection);
    return -1;
}

/* `attached` is a descriptor to pass along, or -1. */
bool channel_send(int socket, const void *bytes, size_t length, int attached) {
    union attachment attachment = {
        .header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&attachment.header), &attached, sizeof attached);
    struct iovec rest = {(void *)bytes, length};
    while (rest.iov_len > 0) {
        struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
        if (attached >= 0 && rest.iov_len == length) {
            message.msg_control = &attachment;
            message.msg_controllen = sizeof attachment;
        }
        ssize_t sent = syscall(SYS_sendmsg, socket, &message, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent < 0) return false;
        rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - sent};
    }
    return true;
}

/* One read. Sets `*attached`, if that is asked for, when a descriptor came along. */
ssize_t channel_receive(int socket, void *bytes, size_t length, int *attached) {
    union attachment attachment;
    struct iovec into = {bytes, length};
    struct msghdr message = {
        .msg_iov = &into,
        .msg_iovlen = 1,
        .msg_control = attached ? &attachment : NULL,
        .msg_controllen = attached ? sizeof attachment : 0,
    };
    /* A signal restarts the timeout, so a program with a fast timer would otherwise wait for ever. */
    struct timespec started, now;
    clock_gettime(CLOCK_MONOTONIC, &started);
    ssize_t received;
    while ((received = syscall(SYS_recvmsg, socket, &message, MSG_CMSG_CLOEXEC)) < 0) {
        if (errno != EINTR) return -1;
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (now.tv_sec - started.tv_sec > TIMEOUT.tv_sec) return -1;
    }
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS) memcpy(attached, CMSG_DATA(header), sizeof *attached);
    return received;
}
