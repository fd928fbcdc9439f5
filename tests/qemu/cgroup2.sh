#!/usr/bin/env bash
# Runs the tests of tests/leaks/kill/cgroup2.rs on a real cgroup v2. Needs cpio, and what guest.sh says.
# Arguments go to the test program in place of the default filter.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/qemu/guest.sh

unpack_qemu qemu-system-x86
unpack_guest amd64
(($#)) || set -- kill::cgroup2::
programs=$(build_tests --test leaks)
tests=$(grep '/leaks-[^/]*$' <<<"$programs")
mapfile -t files < <(ldd "$tests" "$(grep '/heaplens$' <<<"$programs")" | grep -o '/[^ :]*' | sort -u)
copy_to_guest "${files[@]}"
run_in_guest "$tests" --ignored --test-threads=1 --nocapture "$@"
boot amd64 qemu-system-x86 qemu-system-x86_64 -cpu qemu64 -m 1536 -append 'console=ttyS0 loglevel=1 panic=-1'
