# The agent as a current nixpkgs compiles it, and `doflame.sh --attach`.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.

# The agent's imports are weak, so the loader would not say that one is missing.
test_an_agent_built_with_a_new_glibc_calls_only_what_2_17_has() {
  [[ -d ${NEW_GLIBC_SYSROOT-} && -d ${OLD_GLIBC_SYSROOT-} ]] || fail "NEW_GLIBC_SYSROOT and OLD_GLIBC_SYSROOT must name sysroots; .ci/deploy installs them"
  missing() {
    gcc --sysroot "$NEW_GLIBC_SYSROOT" -std=gnu11 -O2 -fPIC -fvisibility=hidden -U_FORTIFY_SOURCE -r -nostdlib -o all.o "$@"
    nm --dynamic --defined-only --format just-symbols "$OLD_GLIBC_SYSROOT/lib64/libc.so.6" | sed 's/@.*//' | sort -u >defined
    nm --undefined-only --format just-symbols all.o | grep -Ev '^(heaplens_|__real_|_GLOBAL_)' | sort -u | comm -23 - defined
  }
  # jemalloc's one call of this kind.
  printf '#define _GNU_SOURCE\n#include <stdlib.h>\nlong number(char *text) { return atol(text); }\n' >number.c
  assert_equal "$(missing number.c)" __isoc23_strtol
  assert_equal "$(missing number.c "$repository"/agent/*.c)" ''
}

test_doflame_attaches_to_a_container_without_heaplens() {
  make_bare_host
  doflame_refuses 2 'needs --image' --attach 2m shop
  doflame_refuses 2 'are for --attach' --pid 7 shop
  start_plain_leak
  doflame_refuses 1 'process 999 is not running' --attach 1s --image "$image" --pid 999 "$container"
  doflame_attached --image "$image" "$container"
}
