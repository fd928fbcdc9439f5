#!/bin/sh
# Stands in front of rustc, and optimizes the two libraries but not their tests. Unoptimized, a scan under emulation
# misses its deadline. Optimized, the tests' own functions are inlined, and lose the names that they look for.
case " $* " in
  *' --crate-type lib '*) exec "$@" -C opt-level=1 ;;
  *) exec "$@" ;;
esac
