/* Holds 48 MiB in a static array, and 8 MiB by one pointer on either side of it. It says `ready`, and waits for its
 * input to end. Build it with -fno-toplevel-reorder. */
#include <stdlib.h>
#include <unistd.h>

void **before, *table[100000], **after;

static void **with_buffer(void) {
    void **block = calloc(1, 500);
    *block = calloc(1, 8 << 20);
    return block;
}

int main(void) {
    before = with_buffer(), after = with_buffer();
    for (int index = 0; index < 100000; index++) table[index] = calloc(1, 500);
    return write(1, "ready\n", 6) != 6 || read(0, &(char){0}, 1) != 0;
}
