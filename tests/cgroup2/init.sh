#!/bin/busybox sh
# The guest's first process. It runs the words in /command, one on each line.
# shellcheck shell=dash
/bin/busybox --install -s /bin
export PATH=/bin IS_QEMU_GUEST=1
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
ip link set lo up

echo "guest: Linux $(uname -r)"
tr '\n' '\0' </command | xargs -0 env
echo "guest: the tests ended with $?"
reboot -f
