// Collects the functions of every copy of hops.c, and brings the symbol table to over a million.

typedef void Allocate(void);
typedef void Hop(Allocate *);

static Hop *all[1 << 20];
static long total;

void add_hops(Hop *const *hops, int count) {
  for (int index = 0; index < count; index++) all[total++] = hops[index];
}

// Calls `allocate` through `count` functions from all over the library.
void run_hops(long count, Allocate *allocate) {
  for (long index = 0; index < count; index++) all[total - 1 - index * total / count](allocate);
}

__asm__(
    ".pushsection .text.filler, \"ax\"\n"
    ".macro filler\n"
    ".type a_function_that_only_fills_the_table_\\@, %function\n"
    "a_function_that_only_fills_the_table_\\@: .long 0\n"
    ".size a_function_that_only_fills_the_table_\\@, 4\n"
    ".endm\n"
    ".rept 1000000\n"
    "filler\n"
    ".endr\n"
    ".popsection");
