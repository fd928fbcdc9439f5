/* Enters the seccomp sandbox that argv[1] names, in which any call that it does not need kills it. Then it holds
 * 64 MiB, says so, and waits for the end of standard input. With a second argument, it first waits for a byte. */
#define _GNU_SOURCE
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

void *volatile last;

__attribute__((noinline)) void hold(void) {
    for (int count = 0; count < 20000; count++) free(last = malloc(count * 50));
    last = malloc(64 << 20);
}

int main(int argc, char **argv) {
    assert(argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    free(last = malloc(100));
    if (argc > 2) assert(write(1, "ready\n", 6) == 6 && read(0, &(char){0}, 1) == 1);
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        ALLOW(read), ALLOW(write), ALLOW(exit), ALLOW(exit_group), ALLOW(brk), ALLOW(mmap), ALLOW(munmap),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (strcmp(argv[1], "prctl") == 0) assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    if (strcmp(argv[1], "seccomp") == 0) assert(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) == 0);
    if (strcmp(argv[1], "strict") == 0) {
        assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
        for (int count = 0; count < 100000; count++) free(last = malloc(100));
    } else {
        hold();
    }
    assert(write(1, "ready\n", 6) == 6);
    while (read(0, &(char){0}, 1) > 0) {}
    if (strcmp(argv[1], "strict") == 0) syscall(SYS_exit, 0);
}
