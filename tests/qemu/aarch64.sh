#!/usr/bin/env bash
# Runs tests on an emulated AArch64 machine, with its own kernel, glibc and gcc.
# Needs Rust's standard library for aarch64-unknown-linux-gnu, gcc-aarch64-linux-gnu, cpio, and what guest.sh says.
#
#   aarch64.sh                           a short choice, as in CI
#   aarch64.sh 'TEST [ARGUMENT...]'...   `heaplens_recorder`, `heaplens` or a program of tests/, each with its filters
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/qemu/guest.sh

(($#)) || set -- 'heaplens_recorder unwind:: side_stack:: cpu:: lock::' \
  'run the_whole_malloc_family glibc_is_kept the_static_that_holds_a_list a_thread_that_never_allocates'

unpack_qemu qemu-system-arm
unpack_guest arm64 bash binutils coreutils dash g++ gcc grep libc6-dev sed util-linux
ln -sf gcc "$cache/arm64/usr/bin/cc"
ln -sf g++ "$cache/arm64/usr/bin/c++"

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc HEAPLENS_REQUIRE_AGENT=1
export RUSTC_WORKSPACE_WRAPPER=$PWD/tests/qemu/optimize.sh CARGO_INCREMENTAL=0
for choice; do
  read -ra words <<<"$choice"
  case ${words[0]} in
    heaplens*) target=(--lib --package "${words[0]/_/-}") ;;
    *) target=(--test "${words[0]}") ;;
  esac
  programs=$(build_tests --target aarch64-unknown-linux-gnu "${target[@]}")
  tests=$(grep "/${words[0]}-[^/]*$" <<<"$programs")
  mapfile -t files <<<"$programs"
  copy_to_guest "${files[@]}"
  run_in_guest "$tests" "${words[@]:1}"
done
# The tests compile programs of their own there.
mapfile -t files < <(git ls-files src tests | sed "s|^|$PWD/|")
copy_to_guest "${files[@]}"
mkdir -p "$work/root/${tests%/debug/*}/tmp"

# Pointer authentication is on, with a cheap signature. The tests' sizes do not allow for huge pages.
boot arm64 qemu-system-arm qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off -smp 2 -m 6144 \
  -append 'console=ttyAMA0 loglevel=1 panic=-1 transparent_hugepage=madvise'
