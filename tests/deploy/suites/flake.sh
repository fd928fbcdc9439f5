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
