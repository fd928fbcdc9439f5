# The agent as a current nixpkgs compiles it: against a glibc newer than that of the programs it is for.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh.

test_an_agent_built_for_a_new_glibc_loads_with_debian_12s() {
  [[ -d ${NEW_GLIBC_SYSROOT-} ]] || fail "NEW_GLIBC_SYSROOT must name a sysroot of glibc 2.38 or later; .ci/deploy installs one"
  link() {
    gcc --sysroot "$NEW_GLIBC_SYSROOT" -B "$NEW_GLIBC_SYSROOT/usr/lib64" -L "$NEW_GLIBC_SYSROOT/usr/lib64" \
      -std=gnu11 -O2 -fPIC -fvisibility=hidden -shared -Wl,-z,now,-z,defs -o "$@"
  }
  # jemalloc's one call of this kind.
  printf '#define _GNU_SOURCE\n#include <stdlib.h>\nlong number(char *text) { return atol(text); }\n' >number.c
  link control.so number.c
  readelf --version-info control.so >versions
  assert_matches versions 'GLIBC_2\.38'

  link agent.so number.c "$repository"/agent/*.c
  readelf --version-info agent.so >versions
  if grep -E 'GLIBC_2\.(3[6-9]|[4-9][0-9])' versions; then fail "the agent needs a glibc after 2.35"; fi
  assert_equal "$(LD_PRELOAD=$PWD/agent.so /bin/echo loaded 2>&1)" loaded
}
