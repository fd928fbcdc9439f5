// Prints its own unwind tables, and its stack below frames of many shapes. To make frames.txt again:
//
//   aarch64-linux-gnu-gcc -O2 -fno-optimize-sibling-calls frames.c -o /tmp/frames
//   qemu-aarch64 -L /usr/aarch64-linux-gnu /tmp/frames >frames.txt
#include <alloca.h>
#include <stdio.h>

typedef unsigned long word;
extern const unsigned char __GNU_EH_FRAME_HDR[];

static struct {
    const char *name;
    word return_address, callers_sp;
} frames[16];
static int depth;
static volatile int some_size = 3000;

// What the compiler itself knows of a frame is the truth that a walk is held to.
#define NOTE                                                                \
    frames[depth].name = __func__;                                          \
    frames[depth].return_address = (word)__builtin_return_address(0);       \
    frames[depth++].callers_sp = (word)__builtin_dwarf_cfa()
#define KEEP(buffer) __asm__ volatile("" : : "r"(buffer) : "memory")
#define FRAME(name, bytes, call, ...)                                       \
    __attribute__((noipa, ##__VA_ARGS__)) static void name(void) {          \
        char buffer[bytes];                                                 \
        NOTE;                                                               \
        KEEP(buffer);                                                       \
        call;                                                               \
    }
#define TEN 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
#define FIFTY TEN, TEN, TEN, TEN, TEN

__attribute__((noipa)) static void print(void) {
    word pc, sp, fp;
    NOTE;
    __asm__ volatile("adr %0, .\n mov %1, sp\n mov %2, x29" : "=r"(pc), "=r"(sp), "=r"(fp));
    printf("registers %lx %lx %lx\n", pc, sp, fp);
    for (int i = depth; i--;) printf("frame %s %lx %lx\n", frames[i].name, frames[i].return_address, frames[i].callers_sp);
    // Small numbers are only arguments.
    for (word *at = (word *)sp; (word)at < frames[0].callers_sp; at++)
        if (*at > 10) printf("stack %lx %lx\n", (word)at, *at);

    // .eh_frame follows its index, and ends with an entry of no length.
    const unsigned char *start = __GNU_EH_FRAME_HDR, *end = start + 4 + *(const int *)(start + 4);
    while (*(const int *)end) end += 4 + *(const int *)end;
    printf("tables %lx ", (word)start);
    while (start < end + 4) printf("%02x", *start++);
    puts("");
}

FRAME(small, 100, print())
FRAME(just_under_1_kib, 1008, small())
FRAME(just_over_1_kib, 1024, just_under_1_kib())
FRAME(of_5_kib, 5 << 10, just_over_1_kib())
FRAME(of_300_kib, 300 << 10, of_5_kib())
FRAME(without_frame_pointer, 2000, of_300_kib(), optimize("omit-frame-pointer", "no-optimize-sibling-calls"))
FRAME(with_alloca, 2000, KEEP(alloca(some_size)); without_frame_pointer())
FRAME(with_stack_protector, 2000, with_alloca(), optimize("stack-protector-all", "no-optimize-sibling-calls"))

__attribute__((noipa)) static void takes_many(int first, ...) {
    NOTE;
    with_stack_protector();
}

FRAME(with_arguments_below_its_record, 2000, takes_many(FIFTY, FIFTY, FIFTY))
FRAME(of_3_mib, 3 << 20, with_arguments_below_its_record())

__attribute__((noipa)) static void takes_more(int first, ...) {
    NOTE;
    of_3_mib();
}

FRAME(with_over_2_kib_of_arguments, 2000, takes_more(FIFTY, FIFTY, FIFTY, FIFTY, FIFTY, FIFTY))

int main(void) {
    // Steps past what the loader left on the stack.
    KEEP(alloca(20 * some_size));
    with_over_2_kib_of_arguments();
}
