/* Goes in and out of the call that argv[1] names, which a stop makes fail with EINTR. It says `ready`, and goes on until
 * its input ends or the call fails. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/sem.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int is_aio = strcmp(argv[argc - 1], "io_getevents") == 0, error = 0;
    unsigned long context = 0;
    int semaphore = is_aio ? syscall(SYS_io_setup, 4, &context) : semget(IPC_PRIVATE, 1, 0600);
    if (semaphore < 0 || write(1, "ready\n", 6) != 6) return 2;
    while (error == 0 && poll(&(struct pollfd){0, POLLIN}, 1, 0) == 0) {
        for (volatile int count = 0; count < 20000; count++) {}
        struct timespec brief = {0, 200000};
        long result = is_aio ? syscall(SYS_io_getevents, context, 1, 1, (long[4]){0}, &brief)
                             : semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &brief);
        if (result < 0 && errno != EAGAIN) error = errno, perror(argv[argc - 1]);
    }
    if (!is_aio) semctl(semaphore, 0, IPC_RMID);
    return error;
}
