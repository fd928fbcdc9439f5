#include <stdlib.h>

extern void *volatile kept;

struct table {
  size_t rows, columns;
  struct table *next;
};

static inline __attribute__((always_inline)) void add_cell(size_t size) {
  if (!(kept = malloc(size))) abort();
}

static inline __attribute__((always_inline)) void add_row(struct table *table) {
  for (size_t column = 0; column < table->columns; column++) add_cell(column);
  table->rows++;
}

void fill_store(struct table *table);
