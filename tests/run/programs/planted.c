/* A leak for other people's servers: as a preloaded library it leaks with each answer, and it can also be called. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

void *volatile last;

__attribute__((noinline)) void remember_answer(void) {
    last = memset(malloc(256 << 10), 1, 256 << 10);
}

ssize_t send(int socket, const void *bytes, size_t length, int flags) {
    remember_answer();
    return sendto(socket, bytes, length, flags, NULL, 0);
}

ssize_t writev(int file, const struct iovec *parts, int count) {
    remember_answer();
    return syscall(SYS_writev, file, parts, count);
}
