/* A program with a malloc of its own. */
#include <stdio.h>
#include <string.h>

static _Alignas(16) char pool[1 << 20];
static size_t used;

void *malloc(size_t size) {
    return pool + (used += (size + 15) & ~15UL) - ((size + 15) & ~15UL);
}
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void free(void *block) { (void)block; }

int main(void) {
    puts("ready");
}
