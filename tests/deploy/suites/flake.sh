# The flake's outputs, and what is in the archives.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh.

# `nix flake check` would build the checks, and Nix 2.8 cannot find a template in a relocated store.
test_the_checks_and_the_shell_evaluate() {
  local system output
  system=$(uname -m)-linux
  for output in checks."$system".{tests,clippy,fmt,doc} devShells."$system".default formatter."$system"; do
    nix_on "$checkout" eval --raw ".#$output.drvPath" >derivation
    assert_matches derivation '^/nix/store/.*\.drv$'
  done
}

test_the_image_has_the_name_that_the_deployment_asks_for() {
  read_deployment
  assert_equal "$(tar -xzOf "$archive" manifest.json | jq -r '.[0].RepoTags[0]')" "$(jq -r '.containers[0].image' pod.json)"
}

test_the_binary_has_line_tables_and_a_build_id() {
  readelf --wide --sections --notes "$heaplens" >elf
  assert_matches elf ' \.debug_line '
  assert_matches elf 'Build ID: [0-9a-f]{40}'
}

test_no_compiler_and_no_sources_are_in_the_image() {
  docker run --rm --network none --entrypoint ls "$image" /nix/store >closure
  assert_matches closure '-heaplens-[0-9]'
  if grep -E -- '-((gcc|clang|rustc|cargo)(-wrapper)?(-[0-9.]+)?|vendor.*)$' closure; then fail "build inputs are in the closure"; fi
}

test_the_oci_archive_holds_the_same_image() {
  local oci
  oci=$(build "$checkout" image-oci)
  skopeo inspect --config "oci-archive:$oci" >config.json
  assert_equal "$(jq -c .rootfs.diff_ids config.json)" "$(docker inspect "$image" | jq -c '.[0].RootFS.Layers')"
  local settings='{User, Entrypoint, Cmd, Env, Labels, ExposedPorts}'
  assert_equal "$(jq -Sc ".config | $settings" config.json)" "$(docker inspect "$image" | jq -Sc ".[0].Config | $settings")"
}

test_the_lock_file_matches_the_inputs() {
  cp "$checkout"/flake.{nix,lock} .
  lock_is_current() { nix flake lock --offline --no-update-lock-file ${store:+--store "$store"} "path:$PWD"; }
  lock_is_current
  sed -i 's|nixos-[0-9.]*|nixos-unstable|' flake.nix
  if lock_is_current; then fail "a changed input went unnoticed"; fi
}

# Without these the other tests would pass on a binary that no user has.
test_the_binary_has_the_paths_that_nixpkgs_and_crane_leave() {
  local std='/build/rustc-[0-9.]+-src' store='/nix/store/e{32}'
  docker run --rm --network none --entrypoint cat "$image" /bin/heaplens >heaplens
  objcopy --dump-section .debug_line=lines --dump-section .debug_str=strings heaplens
  cat lines strings | tr '\0' '\n' | grep -a '^/' | sort -u >directories
  assert_matches directories "^$std$"
  assert_matches directories "^$std/vendor/hashbrown-[0-9.]+(/|$)"
  assert_matches directories "^$store-vendor-cargo-deps/[0-9a-f]{64}/tokio-[0-9.]+(/|$)"
  assert_matches directories "^$store-cargo-package-tokio-[0-9.]+$"
  if grep -a '^/rustc/' directories; then fail "rustup's paths are left"; fi

  container=$(start --network none "$image")
  wait_until 60 is_healthy "$container"
  docker exec "$container" cat /proc/1/maps >maps
  assert_matches maps ' /nix/store/\w+-glibc.*/lib/libc\.so\.6$'
}

# containerd 2.2.0 to 2.2.2 cannot start an image in which they are absolute links.
test_the_user_and_group_files_are_regular_files() {
  container=$(docker create --label "$run_id=$test_name" "$image")
  docker export "$container" | tar -tv bin/heaplens etc >listing
  assert_matches listing '^l.* bin/heaplens -> /nix/store/'
  assert_matches listing '^-r..r..r.. .* etc/passwd$'
  assert_matches listing '^-r..r..r.. .* etc/group$'
  assert_equal "$(docker run --rm --network none --entrypoint perl "$image" -e 'print scalar getpwuid $<')" nobody
}

test_an_agent_that_does_not_link_fails_the_build() {
  cp -r "$checkout" broken
  local checkout=$PWD/broken
  # Any other missing function would become an import.
  echo '__attribute__((visibility("hidden"))) void absent(void);
    __attribute__((constructor)) static void call(void) { absent(); }' >>"$checkout/agent/lifecycle.c"
  commit_all "$checkout"
  if nix_on "$checkout" build .#image --no-link --print-build-logs 2>log; then fail "the image was built"; fi
  # The log passes through a filter that may still be writing.
  wait_until 10 grep -E 'error.*agent was not built.*undefined .*absent.*Build heaplens again' log
}
