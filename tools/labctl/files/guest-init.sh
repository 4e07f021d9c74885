#!/bin/busybox sh
# A guest's first process. With $machine from the kernel's command line, it goes on in the lab
# machine's own files, to which its writes never get.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
modprobe -a $(cat /modules)
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
for each in /proc/sys/net/ipv6/conf/eth*; do echo 0 >"$each/accept_dad"; done
ip link set lo up
sh /network.sh
until [ -e /dev/vport*1 ]; do sleep 0.1; done
[ -n "$machine" ] || exec sh /guest-shell.sh

mkdir -p /ro /rw /root
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /ro
mount -t tmpfs rw /rw
mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/ro,upperdir=/rw/upper,workdir=/rw/work root /root
for each in proc sys dev; do mount --move /$each /root/$each; done
mount -t tmpfs -o mode=755 run /root/run
cp /guest-shell.sh /root/run/
export PATH=/usr/sbin:/usr/bin
exec /bin/switch_root /root /bin/bash /run/guest-shell.sh
