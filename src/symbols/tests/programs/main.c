#include "table.h"

int main(int count, char **arguments) {
  struct table table = {0, (size_t)count, NULL};
  add_row(&table);
  fill_store(&table);
  return !arguments;
}
