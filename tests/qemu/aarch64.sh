#!/usr/bin/env bash
# Runs tests on an emulated AArch64 machine, with its own kernel, glibc and gcc.
# Needs Rust's standard library for aarch64-unknown-linux-gnu, gcc-aarch64-linux-gnu, cpio, and what guest.sh says.
#
#   aarch64.sh                           a short choice, as in CI
#   aarch64.sh 'TEST [ARGUMENT...]'...   these: `heaplens_recorder`, `heaplens` or one of tests/, with its filters
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/qemu/guest.sh

(($#)) || set -- heaplens_recorder

unpack_qemu qemu-system-arm
unpack_guest arm64 bash binutils coreutils dash g++ gcc grep libc6-dev sed util-linux

targets=()
for choice; do
  name=${choice%% *}
  if [[ $name == heaplens* ]]; then targets+=(--lib); else targets+=("--test=$name"); fi
done
mapfile -t targets < <(printf '%s\n' "${targets[@]}" | sort -u)
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc HEAPLENS_REQUIRE_AGENT=1
programs=$(build_tests --target aarch64-unknown-linux-gnu "${targets[@]}")

mapfile -t files <<<"$programs"
mapfile -t -O ${#files[@]} files < <(git ls-files | sed "s|^|$PWD/|")
copy_to_guest "${files[@]}"
ln -s gcc "$cache/arm64/usr/bin/cc" 2>/dev/null || true
ln -s g++ "$cache/arm64/usr/bin/c++" 2>/dev/null || true
mkdir -p "$work/root/$(dirname "${files[0]}")/../../tmp"
for choice; do
  read -ra words <<<"$choice"
  run_in_guest "$(grep "/${words[0]}-[^/]*$" <<<"$programs")" "${words[@]:1}"
done
boot arm64 qemu-system-arm qemu-system-aarch64 -machine virt -cpu "${GUEST_CPU:-max,pauth-impdef=on,sve=off}" -smp 2 -m 6144 \
  -append 'console=ttyAMA0 loglevel=1 panic=-1'
