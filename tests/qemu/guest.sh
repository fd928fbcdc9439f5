# Runs test programs in a virtual machine with Debian's kernel, under qemu's software emulation. Sourced.
# For Debian on x86-64, with current package lists. Nothing is installed: packages are unpacked into a cache.
# shellcheck shell=bash

cache=${XDG_CACHE_HOME:-$HOME/.cache}/heaplens-qemu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/root/{dev,etc,proc,sys,tmp,"$PWD"}
echo "cd ${PWD@Q}" >"$work/root/commands"

# unpack NAME APT_GET_ARGUMENTS...: downloads packages into $cache/NAME.
unpack() {
  local directory=$cache/$1 downloads package
  downloads=$(mktemp -d -p "$work")
  (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${@:2}")
  rm -rf "$directory"
  mkdir -p "$directory"
  for package in "$downloads"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" |
      tar -x -C "$directory" --exclude=./lib/modules --exclude=./usr/share/{doc,info,locale,man}
  done
  touch "$directory/complete"
}

# What installing the packages would bring in.
needed_for() { apt-get install --simulate --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }'; }

# unpack_qemu PACKAGE: installing it might remove other packages.
unpack_qemu() {
  local libraries
  [[ ! -e $cache/$1/complete ]] || return 0
  mapfile -t libraries < <(needed_for "$1")
  unpack "$1" "$1" qemu-system-{common,data} seabios "${libraries[@]}"
}

# unpack_guest ARCHITECTURE PACKAGE...: the kernel goes into $cache/kernel-ARCHITECTURE, and busybox and the packages,
# with all that they need, into $cache/ARCHITECTURE. apt gets lists of its own, in which nothing is installed.
unpack_guest() {
  local apt kernel packages
  [[ ! -e $cache/$1/complete ]] || return 0
  mkdir -p "$work"/apt/{lists,archives}/partial
  touch "$work/apt/status"
  apt=(-o APT::Architecture="$1" -o APT::Architectures="$1" -o APT::Sandbox::User="$(id -un)"
    -o Dir::State::Lists="$work/apt/lists" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
  apt-get "${apt[@]}" update -qq
  kernel=$(apt-cache "${apt[@]}" depends "linux-image-cloud-$1" | awk '$1 == "Depends:" { print $2; exit }')
  unpack "kernel-$1" "${apt[@]}" "$kernel"
  mapfile -t packages < <(needed_for "${apt[@]}" busybox-static "${@:2}")
  unpack "$1" "${apt[@]}" "${packages[@]}"
}

# build_tests CARGO_TEST_ARGUMENTS...: prints the paths of the programs.
build_tests() {
  cargo test --locked --no-run --message-format json-render-diagnostics "$@" |
    grep -o '"executable":"[^"]*' | cut -d'"' -f4
}

# Files keep their paths in the guest, since the tests know the command and their own sources by those.
copy_to_guest() { cp --parents --recursive --dereference --target-directory "$work/root" "$@"; }

# run_in_guest PROGRAM ARGUMENTS...: adds to what `boot` will run.
run_in_guest() {
  echo "run ${*@Q}" >>"$work/root/commands"
}

# boot ARCHITECTURE QEMU_PACKAGE PROGRAM ARGUMENTS...: fails unless every test program ran a test, and passed.
boot() {
  local system=$cache/$1 qemu=$cache/$2 directory
  cp tests/qemu/init.sh "$work/root/init"
  # The kernel unpacks one archive after the other.
  for directory in "$system" "$work/root"; do
    (cd "$directory" && find . | cpio --quiet --create --format newc)
  done >"$work/initramfs"
  LD_LIBRARY_PATH=$qemu/usr/lib/x86_64-linux-gnu:$qemu/lib/x86_64-linux-gnu \
    QEMU_MODULE_DIR=$qemu/usr/lib/x86_64-linux-gnu/qemu \
    timeout --foreground "${GUEST_SECONDS:-900}" "$qemu/usr/bin/$3" -L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios" \
    -accel tcg -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$cache/kernel-$1"/boot/vmlinuz-* -initrd "$work/initramfs" "${@:4}" </dev/null | tee "$work/console"
  if ! grep -q '^guest: 0 programs failed' "$work/console" || grep -q '^running 0 tests' "$work/console"; then
    echo "The tests in the guest failed, or did not run." >&2
    return 1
  fi
}
