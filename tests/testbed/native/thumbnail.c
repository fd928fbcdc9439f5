// A library with its own allocation wrapper, whose caller must release what it returns.
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) static void *xmalloc(size_t size) {
  void *block = malloc(size);
  if (!block) abort();
  return block;
}

unsigned char *thumbnail_render(size_t size, unsigned char shade) {
  unsigned char *pixels = xmalloc(size);
  memset(pixels, shade, size);
  pixels[0] ^= 1;
  return pixels;
}

void thumbnail_release(unsigned char *pixels) { free(pixels); }
