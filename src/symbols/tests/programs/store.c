#include "table.h"

void *volatile kept;

#define TEN(code) code code code code code code code code code code

// The linker can drop it, and leaves its DWARF at address zero, from where it reaches over the real code.
void never_called(struct table *table) { TEN(TEN(add_row(table); add_row(table->next);)) }

static __attribute__((noinline)) void fill_one(struct table *table) {
  add_row(table);
  add_cell(table->rows);
}

void fill_store(struct table *table) {
  for (; table; table = table->next) fill_one(table);
  add_cell(1);
}
