/* Does the steps that come on standard input, one letter each, and says `ready` after each. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

struct order {
    struct order *next;
    char note[4000];
} *open_orders;
void *volatile last;
/* Its value is out of any profiler's reach. */
static __thread void (*volatile release)(void *);

__attribute__((noinline)) void take_orders(int count) {
    while (count-- > 0) {
        struct order *order = calloc(1, sizeof *order);
        order->next = open_orders;
        open_orders = order;
    }
}

__attribute__((noinline)) void spike(void) {
    free(last = malloc(256 << 20));
}

__attribute__((noinline)) void *spin(void *unused) {
    for (volatile unsigned long count = 0;; count++) {}
    return unused;
}

int main(int argc, char **argv) {
    /* For a kernel with Yama. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    release = free;
    for (int step = 0; step != EOF; step = getchar()) {
        if (step == 'o') take_orders(1000);
        if (step == 'O') take_orders(16000);
        if (step == 'p') spike();
        if (step == 's') pthread_create(&(pthread_t){0}, NULL, spin, NULL);
        if (step == 'l' && argc > 1) ((void (*)(void))dlsym(dlopen(argv[1], RTLD_LAZY | RTLD_DEEPBIND), "entry"))();
        for (int count = 0; step == 'c' && count < 5000; count++) free(last = malloc(2 << 20));
        for (int count = 0; step == 'r' && count < 100000; count++) release(last = malloc(4000));
        puts("ready");
        fflush(stdout);
    }
}
