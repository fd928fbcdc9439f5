#!/usr/bin/env bash
# Runs the tests of tests/leaks/kill/cgroup2.rs on a real cgroup v2: Debian's kernel, under qemu's software emulation.
# For Debian on x86-64, with current package lists. It installs nothing: packages are unpacked into a cache.
# Arguments go to the test program in place of the default filter.
set -euo pipefail
cd "$(dirname "$0")/../.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/heaplens-cgroup2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Installing qemu may remove other packages, and installing a kernel would change how this machine boots.
unpack_packages() {
  local kernel libraries package
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  mapfile -t libraries < <(apt-get install --simulate --no-install-recommends qemu-system-x86 | awk '$1 == "Inst" { print $2 }')
  mkdir "$work/packages"
  (cd "$work/packages" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" \
    "$kernel" busybox-static qemu-system-{x86,common,data} seabios "${libraries[@]}")
  rm -rf "$cache"
  mkdir -p "$cache"
  for package in "$work"/packages/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C "$cache" --exclude=./lib/modules --exclude=./usr/share/doc
  done
  touch "$cache/complete"
}

# The programs keep their paths, since the tests know the command by its path.
make_initramfs() {
  local root=$work/root busybox
  busybox=$(find "$cache" -type f -name busybox -path '*/bin/*')
  mkdir -p "$root"/{bin,dev,proc,sys,tmp}
  cp "$busybox" "$root/bin/busybox"
  ldd "$tests" "$heaplens" | grep -o '/[^ :]*' | sort -u | xargs cp --parents --dereference --target-directory "$root"
  cp tests/cgroup2/init.sh "$root/init"
  printf '%s\n' "$tests" --ignored --test-threads=1 --nocapture "$@" >"$root/command"
  (cd "$root" && find . | "$busybox" cpio -o -H newc 2>/dev/null) >"$work/initramfs"
}

boot() {
  LD_LIBRARY_PATH=$cache/usr/lib/x86_64-linux-gnu:$cache/lib/x86_64-linux-gnu \
    QEMU_MODULE_DIR=$cache/usr/lib/x86_64-linux-gnu/qemu \
    timeout --foreground 900 "$cache/usr/bin/qemu-system-x86_64" -L "$cache/usr/share/qemu" -L "$cache/usr/share/seabios" \
    -accel tcg -cpu qemu64 -m 1536 -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$cache"/boot/vmlinuz-* -initrd "$work/initramfs" -append 'console=ttyS0 loglevel=1 panic=-1' </dev/null
}

[[ -e $cache/complete ]] || unpack_packages
(($#)) || set -- kill::cgroup2::
programs=$(cargo test --locked --test leaks --no-run --message-format json-render-diagnostics | grep -o '"executable":"[^"]*' | cut -d'"' -f4)
tests=$(grep '/leaks-[^/]*$' <<<"$programs")
heaplens=$(grep '/heaplens$' <<<"$programs")
make_initramfs "$@"
boot | tee "$work/console"
if ! grep -q '^guest: the tests ended with 0' "$work/console" || grep -q '^running 0 tests' "$work/console"; then
  echo "The tests on cgroup v2 failed, or did not run." >&2
  exit 1
fi
