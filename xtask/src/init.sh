#!/bin/sh
# The guest's first process. Its serial ports carry, in order: the kernel's console, the command's
# standard output, its standard error, and its exit status. Any failure here panics the guest.
set -e
export PATH=/usr/local/bin:/bin HOME=/root
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t bpf bpf /sys/fs/bpf
mount -t tracefs tracefs /sys/kernel/tracing
mount -t securityfs securityfs /sys/kernel/security
mount -t cgroup2 cgroup2 /sys/fs/cgroup
[ -e /modules/veth.ko ] || xzcat /modules/veth.ko.xz >/modules/veth.ko
for module in /modules/*.ko; do insmod "$module"; done
ip link set lo up

exec 3>/dev/ttyS1 4>/dev/ttyS2 5>/dev/ttyS3
for port in 1 2 3; do stty -F /dev/ttyS$port raw 115200; done
cd "$HOME"
status=0
sh /command </dev/null >&3 2>&4 3>&- 4>&- 5>&- || status=$?
echo $status >&5
# Setting a port's mode waits until all its output has gone.
for port in 1 2 3; do stty -F /dev/ttyS$port raw; done
poweroff -f
