#!/usr/bin/env bash
# Builds an application against `cargo package`'s output, without default features, on both jemallocs,
# and asks each of its programs for profiles.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/shell.sh

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
bin=$CARGO_TARGET_DIR/debug
folded='/flamegraph?format=folded'

cargo package --quiet --workspace --no-verify --allow-dirty
version=$(cargo pkgid --package heaplens | sed 's/.*[#@]//')
cp -r tests/outside "$scratch"
# The same versions as ours, so that builds are shared.
cp Cargo.lock "$scratch/outside"

# unpack CRATE: files get the present time, or cargo would take an earlier build of them for fresh.
unpack() {
    mkdir "$scratch/$1"
    tar -xzf "$CARGO_TARGET_DIR/package/$1-$version.crate" -C "$scratch/$1" --strip-components=1 --touch
    for licence in LICENSE-*; do cmp "$licence" "$scratch/$1/$licence"; done
}

unpack heaplens-recorder
unpack heaplens
cd "$scratch/outside"

# build JEMALLOCATOR_VERSION [CARGO_FLAGS]
build() {
    echo "== tikv-jemallocator $*"
    sed -i "s/^tikv-jemallocator = .*/tikv-jemallocator = \"$1\"/" Cargo.toml
    cargo build --quiet --config 'profile.dev.package.heaplens.incremental=false' "${@:2}"
    [[ $(cargo pkgid tikv-jemallocator) == *"@$1."* ]] || fail "not built on $1"
}

expect_whole_profiler() {
    expect GET "$folded" 200 'outside::hold_in_rust.* 67[0-9]{6}$'
    expect GET /hprof 200 '^heap_v2/524288'
    expect GET /status 200 '"unwinder": "heaplens"'
    ! grep -q force-unwind-tables "$scratch/answer" || fail "whole stacks were taken for cut ones"
    expect GET '/flamegraph/cpu?seconds=0.2' 200 '<svg'
    expect POST /tracking/start 200 '"active": true'
    expect GET /leaks 200 too-early
    expect POST /sampling/stop 200 '"active": false'
}

build 0.7
start_server "$bin/with_macro"
expect GET "$folded&focus=hold_in_c&metric=alloc_space" 200 from_elem
! grep -q strdup "$scratch/answer" || fail "a prefixed build saw C's malloc"
expect GET /status 200 '"sampler": "heaplens"'
expect_whole_profiler

start_server env "_RJEM_MALLOC_CONF=lg_prof_interval:25,prof_prefix:$scratch/own" "$bin/with_macro"
grep -q '^@ 0x' "$scratch"/own.*.heap || fail "jemalloc's own dumps are empty"

start_server "$bin/on_system"
expect_whole_profiler

objcopy --strip-debug "$bin/with_macro" "$scratch/no_dwarf"
start_server "$scratch/no_dwarf"
expect GET "$folded" 200 outside::hold_in_rust
expect GET /status 200 line-tables-only

strip -o "$scratch/stripped" "$bin/with_macro"
start_server "$scratch/stripped"
expect GET "$folded" 200 'stripped\+0x[0-9a-f]+ 67[0-9]{6}$'
expect GET /status 200 'strip = false'

# With its index blanked, no unwind table can be found.
objcopy --dump-section .eh_frame_hdr="$scratch/index" "$scratch/no_dwarf" "$scratch/no_tables"
head -c "$(wc -c <"$scratch/index")" /dev/zero >"$scratch/blank"
objcopy --update-section .eh_frame_hdr="$scratch/blank" "$scratch/no_dwarf" "$scratch/no_tables"
start_server "$scratch/no_tables"
expect GET /status 200 force-unwind-tables

start_server env _RJEM_MALLOC_CONF=prof:true "$bin/own_jemalloc"
expect GET "$folded" 200 outside::hold_in_rust
expect POST /tracking/start 409 'allocator!'
start_server env MALLOC_CONF=prof:true "$bin/own_jemalloc"
expect GET /flamegraph 409 'ignores MALLOC_CONF: set _RJEM_MALLOC_CONF=prof:true'

start_server "$bin/other_allocator"
expect GET /flamegraph 409 'not jemalloc.*allocator!'
expect GET /status 200 '"ok": false'

build 0.8 --features unprefixed
start_server "$bin/with_macro"
expect GET "$folded" 200 'outside::hold_in_c;[^;]*strdup'
expect GET /status 200 '"sampler": "jemalloc"'
! grep -q 'The samples add up' "$scratch/answer" || fail "blocks are counted twice, or not at all"
# The scan reads jemalloc's own tables, which differ between its versions.
expect GET '/holders?format=json' 200 '"function": "outside::hold_in_rust"'
expect_whole_profiler
start_server env MALLOC_CONF=prof:false "$bin/with_macro"
expect GET /flamegraph 409 'out of MALLOC_CONF'
echo "ok"
