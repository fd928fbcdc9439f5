/* Lets the agent load into glibc 2.17 and later, whatever it was built with, and with no library but libc.
 *
 * It is linked without versions, so the loader takes what it has. These stand in for the functions that an old glibc
 * lacks or keeps in another library, and for those whose oldest version will not do. They are hidden, and so serve
 * the agent alone. glibc's headers are left out, as they would rename some of the calls. */
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

void *find_first(const char *name);

/* From 2.38 on, the headers turn sscanf, and strtol with atoi and jemalloc's atol, into these. They only add C23's
 * `0b` prefix. */
long strtol(const char *text, char **end, int base);
int __isoc99_vsscanf(const char *text, const char *format, va_list arguments);

long __isoc23_strtol(const char *text, char **end, int base) {
    return strtol(text, end, base);
}

int __isoc23_sscanf(const char *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int count = __isoc99_vsscanf(text, format, arguments);
    va_end(arguments);
    return count;
}

void *dlsym(void *scope, const char *name) {
    (void)scope;
    return find_first(name);
}

int register_fork_handlers(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);

/* With no library given, the handlers stay through the destructors, in which a program may still fork. */
int pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void)) {
    return register_fork_handlers(prepare, parent, child, 0);
}

/* jemalloc's background threads wait on these, and the oldest versions allocate. */
#define NEWEST_VERSION(name)                              \
    int name(void *first, void *second, void *third) {    \
        static __typeof__(name) *newest;                  \
        if (!newest) newest = find_first(#name);          \
        return newest(first, second, third);              \
    }
NEWEST_VERSION(pthread_cond_init)
NEWEST_VERSION(pthread_cond_signal)
NEWEST_VERSION(pthread_cond_wait)
NEWEST_VERSION(pthread_cond_timedwait)

/* The sampler's two functions of libm, to twelve digits. This one is for normal, positive numbers. */
double log(double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    /* Leaves a number between the square roots of a half and of two. */
    int64_t exponent = (int64_t)(bits - UINT64_C(0x3fe6a09e667f3bcd)) >> 52;
    bits -= (uint64_t)exponent << 52;
    memcpy(&number, &bits, sizeof bits);
    double ratio = (number - 1) / (number + 1), sum = 0;
#pragma GCC unroll 8
    for (int power = 15; power > 0; power -= 2) sum = sum * ratio * ratio + 1.0 / power;
    return exponent * 0.6931471805599453 + 2 * ratio * sum;
}

/* For numbers up to zero. */
double expm1(double number) {
    if (number < -40) return -1;
    int halvings = 0;
    for (; number < -1.0 / 16; halvings++) number /= 2;
    double sum = 1;
#pragma GCC unroll 8
    for (int power = 7; power > 1; power--) sum = 1 + sum * number * (1.0 / power);
    for (number *= sum; halvings > 0; halvings--) number *= number + 2;
    return number;
}

#ifdef __x86_64__
/* Rust reaches its thread-locals through this. The loader's own may allocate, from inside malloc. The hooks' kind of
 * thread-local has put the agent's block at a fixed distance from the thread pointer, so an addition does it. */
__asm__(".section .tbss, \"awT\", @nobits\n"
        "anchor: .zero 1\n"
        ".text\n"
        ".globl __tls_get_addr\n"
        ".hidden __tls_get_addr\n"
        ".type __tls_get_addr, @function\n"
        "__tls_get_addr:\n"
        ".cfi_startproc\n"
        "movq anchor@gottpoff(%rip), %rax\n"
        "addq %fs:0, %rax\n"
        "addq 8(%rdi), %rax\n"
        "subq $anchor@dtpoff, %rax\n"
        "ret\n"
        ".cfi_endproc\n");
#endif
