#!/bin/busybox sh
# The guest's first process. It runs the lines of /commands.
# shellcheck shell=dash
/bin/busybox mkdir /busybox
/bin/busybox --install -s /busybox
export PATH=/usr/bin:/bin:/busybox IS_QEMU_GUEST=1
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
# What packages would have set up as they were installed.
[ -e /bin/sh ] || ln -s busybox /bin/sh
ln -s /proc/self/fd /dev/fd
echo '127.0.0.1 localhost' >/etc/hosts

failures=0
run() {
  echo "guest: $*"
  "$@" || failures=$((failures + 1))
}

echo "guest: Linux $(uname -rm)"
# shellcheck source=/dev/null
. /commands
echo "guest: $failures programs failed"
reboot -f
