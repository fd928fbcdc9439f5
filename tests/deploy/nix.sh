# Runs Nix on this checkout. Sourced.
#
# The flake's three inputs are replaced by stand-ins/, which need no network, and the store is a
# directory in the user's cache. With NIX_INPUTS=real, the locked inputs and the system's store are used.
# shellcheck shell=bash

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/heaplens-deploy
store=$cache/store
inputs=${NIX_INPUTS:-stand-ins}
[[ $inputs == real ]] && store=

# Commits what is in DIRECTORY, always to the same revision for the same files.
commit_all() {
  local date='2000-01-01T00:00:00Z'
  git -C "$1" init --quiet --initial-branch=master
  git -C "$1" add --all
  GIT_AUTHOR_DATE=$date GIT_COMMITTER_DATE=$date git -C "$1" -c user.name=test \
    -c user.email=test@example.invalid -c commit.gpgsign=false commit --quiet --allow-empty --message=Snapshot
}

# Sets $checkout to a git repository of the working tree, uncommitted files included, and holds it
# until the script ends. Its path is fixed because it ends up in the template's Cargo.lock.
snapshot_checkout() {
  checkout=$cache/heaplens
  mkdir -p "$cache"
  exec 9>"$cache/lock"
  flock 9
  rm -rf "$checkout"
  mkdir "$checkout"
  git -C "$repository" ls-files -z --cached --others --exclude-standard |
    tar -C "$repository" --null --files-from=- --ignore-failed-read -c | tar -C "$checkout" -x
  commit_all "$checkout"
  [[ $inputs == real ]] || prepare_stand_ins
}

prepare_stand_ins() {
  cargo fetch --quiet --locked --manifest-path "$checkout/Cargo.toml"
  echo '{"version": 2, "flakes": []}' >"$cache/registry.json"

  STAND_IN_RUST_SYSROOT=$(rustc --print sysroot)
  STAND_IN_RUST_VERSION=$(rustc --version)
  STAND_IN_CRATE_CACHES=$(printf '%s:' "${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*)
  export STAND_IN_RUST_SYSROOT STAND_IN_RUST_VERSION STAND_IN_CRATE_CACHES
  export NIX_CONFIG="experimental-features = nix-command flakes
substituters =
flake-registry = $cache/registry.json
build-users-group =
keep-outputs = true
sandbox = true
sandbox-fallback = false
sandbox-paths = /bin /usr /lib /lib64? /etc/alternatives $STAND_IN_RUST_SYSROOT"
}

# nix_on FLAKE_DIRECTORY ARGUMENTS...: nix, with the inputs chosen above.
nix_on() {
  local flake=$1 prefix='' input options=(--no-write-lock-file)
  local seed=$cache/results/heaplens-default.cargoArtifacts
  shift
  # Every other flake here takes its inputs from heaplens'.
  [[ $flake == "$checkout" ]] || prefix=heaplens/
  if [[ $inputs != real ]]; then
    options+=(--offline --impure --store "$store")
    [[ -L $seed ]] && options+=(--option extra-sandbox-paths "/seed.tar=$store$(readlink "$seed")?")
    for input in nixpkgs crane flake-utils; do
      options+=(--override-input "$prefix$input" "path:$checkout/tests/deploy/stand-ins/$input")
    done
  fi
  # The overrides make Nix list the lock file's "changes" on every call.
  (cd "$flake" && nix "$@" "${options[@]}" 2> >(grep --line-buffered -vE \
    "^(warning: not writing modified lock file|• |    '|  → |    follows )" >&2 || true))
}

# build FLAKE_DIRECTORY ATTRIBUTE: prints the result's path.
build() {
  local result
  mkdir -p "$cache/results"
  result=$(nix_on "$1" build ".#$2" --json --out-link "$cache/results/${1##*/}-$2" | jq -er '.[0].outputs.out') || return
  echo "$store$result"
}

# Prints the path of heaplens' own image. Its dependencies are asked for by name to become the next seed.
build_heaplens_image() {
  build "$checkout" default.cargoArtifacts >/dev/null && build "$checkout" image
}

# copy_flake DIRECTORY NAME: copies a flake that depends on heaplens to $flake, pointed at this checkout.
copy_flake() {
  flake=$cache/$2
  rm -rf "$flake"
  cp -r --no-preserve=mode "$1" "$flake"
  grep -rl /path/to/heaplens "$flake" | xargs sed -i "s|/path/to/heaplens|$checkout|"
}

build_template_image() {
  local flake
  copy_flake "$store$(nix_on "$checkout" eval --raw .#templates.default.path)" template
  # Starting from our lock file keeps the versions that are already built.
  cp "$checkout/Cargo.lock" "$flake"
  (cd "$flake" && cargo fetch --quiet) && commit_all "$flake" && build "$flake" image
}

# build_wrapped ATTRIBUTE
build_wrapped() {
  local flake
  copy_flake "$checkout/tests/deploy/wrapped" wrapped
  commit_all "$flake" && build "$flake" "$1"
}
build_wrapped_image() { build_wrapped image; }
build_small_image() { build_wrapped small; }
build_inject_image() { build "$checkout" image-inject; }

# load_image ARCHIVE TAG: loads a docker-archive under TAG, and under no other name.
load_image() {
  local scratch
  scratch=$(mktemp -d)
  tar -xzf "$1" -C "$scratch"
  chmod -R u+w "$scratch"
  [[ ${2##*/} == *:* ]] || set -- "$1" "$2:latest"
  tar -xzOf "$1" manifest.json | jq --arg tag "$2" '.[0].RepoTags = [$tag]' >"$scratch/manifest.json"
  rm -f "$scratch/repositories"
  tar -C "$scratch" -c . | docker load --quiet >&2
  rm -rf "$scratch"
}

# Keeps the latest results and what they were built from.
collect_garbage() { [[ $inputs == real ]] || nix store gc --quiet --store "$store"; }
