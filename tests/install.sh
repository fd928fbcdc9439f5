#!/usr/bin/env bash
# Installs the command from `cargo package`'s output and from a git URL, and has each profile a program.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/shell.sh

# Both share their dependencies with the other builds. The second takes what is committed.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
install() {
    local root=$scratch/$1
    cargo install --quiet --locked --debug --root "$root" "${@:2}"
    start_server env HEAPLENS_LISTEN=127.0.0.1:0 "$root/bin/heaplens" serve --demo
    expect GET /status 200 '"ok": true'
    # Dense enough to count every block.
    MALLOC_CONF=lg_prof_sample:12 "$root/bin/heaplens" run --listen off -o "$root/heap.folded" -- "$scratch/leak" once ||
        (($? == 3))
    grep -q ';remember_request 67108864$' "$root/heap.folded" || fail "$1: run did not name the leak"
    echo "ok: $1"
}

cc -g -o "$scratch/leak" tests/run/programs/leak.c
cargo package --quiet --workspace --no-verify --allow-dirty
version=$(cargo pkgid --package heaplens | sed 's/.*[#@]//')
for crate in heaplens heaplens-recorder; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$scratch" --touch
done
# The packaged heaplens asks the registry for its recorder.
install packaged --path "$scratch/heaplens-$version" \
    --config "patch.crates-io.heaplens-recorder.path='$scratch/heaplens-recorder-$version'"
install from-git --git "file://$PWD" heaplens
