/* The part of shop.c that may be built as a shared library. */
void record(long bytes);

void fill_cache(long bytes) {
    record(bytes);
}
