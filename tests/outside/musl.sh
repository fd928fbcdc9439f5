#!/usr/bin/env bash
# Builds the application as a static program on musl, and asks it for profiles. It compiles the standard library
# itself, so it needs rust-src, or its `library` in $RUST_LIBRARY; and Debian's musl-tools and libunwind-14-dev.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/shell.sh

target=x86_64-unknown-linux-musl
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/musl
bin=$CARGO_TARGET_DIR/$target/debug

cp -r tests/outside "$scratch"
cp Cargo.lock "$scratch/outside"
sed -i -e "s|\"../heaplens\"|\"$PWD\"|" -e '/^\[patch/,+1d' "$scratch/outside/Cargo.toml"
mkdir -p "$CARGO_TARGET_DIR/unwind"
cp /usr/lib/llvm-14/lib/libunwind.a "$CARGO_TARGET_DIR/unwind"
cd "$scratch/outside"
# That build prints its fatal errors through a function of glibc's.
echo 'int __fprintf_chk(void) { return 0; }' | musl-gcc -w -xc -c -o quiet.o -
ar r "$CARGO_TARGET_DIR/unwind/libunwind.a" quiet.o
[[ -z ${RUST_LIBRARY:-} ]] || export __CARGO_TESTS_ONLY_SRC_ROOT=$RUST_LIBRARY
RUSTC_BOOTSTRAP=1 RUSTFLAGS="-C linker=musl-gcc -C link-self-contained=no -C relocation-model=static -L $CARGO_TARGET_DIR/unwind" \
    cargo build --quiet -Z build-std --target $target --bin on_system --bin with_macro

start_server "$bin/on_system"
! grep -q '\.so' "/proc/$server_pid/maps" || fail "the program is not static"
expect GET '/flamegraph?format=folded' 200 'outside::serve.*outside::hold_in_rust.* 67[0-9]{6}$'
expect GET /status 200 '"sampler": "heaplens"'
! grep -Eq '"(error|warning)"' "$scratch/answer" || fail "the self-check has found something: $(<"$scratch/answer")"
expect GET /hprof 200 '^heap_v2/524288'
expect GET /memory 200 'with about '
expect GET '/flamegraph/cpu?seconds=0.2' 200 '<svg'
expect POST /tracking/start 200 '"active": true'
expect GET /leaks 200 too-early

start_server env HEAPLENS_UNWINDER=jemalloc "$bin/on_system"
expect GET '/flamegraph?format=folded' 200 'outside::serve.*outside::hold_in_rust.* 67[0-9]{6}$'

start_server "$bin/with_macro"
expect GET /flamegraph 409 'allocator!\(std::alloc::System\)'
echo "ok"
