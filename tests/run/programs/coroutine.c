/* Allocates on a stack of argv[1] KiB, with a guard below it and a return address that leads nowhere. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

void *volatile last;
static ucontext_t outside, inside;

__attribute__((noinline)) void in_coroutine(void) {
    uintptr_t *frame = __builtin_frame_address(0), way_back = frame[1];
    frame[1] = 0xdeaddeaddeaddead;
    for (int count = 0; count < 10000; count++) free(last = malloc(1024));
    last = malloc(64 << 20);
    frame[1] = way_back;
}

int main(int argc, char **argv) {
    size_t page = getpagesize(), size = atoi(argv[argc - 1]) << 10;
    char *stack = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack, page, PROT_NONE);
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack + page, .ss_size = size};
    inside.uc_link = &outside;
    makecontext(&inside, in_coroutine, 0);
    return swapcontext(&outside, &inside);
}
