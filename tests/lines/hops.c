// A unit with much DWARF and no exported name, so that it can be linked into one library many times.

typedef void Allocate(void);
typedef void Hop(Allocate *);
void add_hops(Hop *const *hops, int count);

static volatile int counter;

#define INLINE static inline __attribute__((always_inline))
INLINE void count(int step) { counter += step; }
INLINE void count_twice(int step) { count(step), count(step + 1); }
INLINE void count_often(int step) { count_twice(step), count_twice(step + 2), count_twice(step + 4); }
INLINE void keep_row(Allocate *allocate) { allocate(); }  // the row's line

#define HOP(id)                                                   \
  static void hop_##id(Allocate *allocate) {                      \
    count_often(id), count_often(-id), keep_row(allocate);        \
    count_often(2 * id), count_often(3 * id), count_often(4 * id); \
  }
#define NAME(id) hop_##id,
#define TEN(each, id) \
  each(id##0) each(id##1) each(id##2) each(id##3) each(id##4) each(id##5) each(id##6) each(id##7) each(id##8) each(id##9)
#define FIFTY(each, id) TEN(each, id##0) TEN(each, id##1) TEN(each, id##2) TEN(each, id##3) TEN(each, id##4)
#define ALL(each) FIFTY(each, 1) FIFTY(each, 2) FIFTY(each, 3) FIFTY(each, 4)

ALL(HOP)

__attribute__((constructor)) static void announce(void) {
  static Hop *const hops[] = {ALL(NAME)};
  add_hops(hops, sizeof hops / sizeof *hops);
}
