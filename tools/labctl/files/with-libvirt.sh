# with-libvirt.sh UNPACKED COMMAND...
# Runs a command as if the unpacked packages were installed. It needs a mount namespace of its own.
set -euo pipefail
unpacked=$1
shift

mount -t overlay -o "ro,lowerdir=$unpacked/usr:/usr" overlay /usr
# libvirt looks up its user, even if it is told to run qemu as root.
for file in passwd group; do mount --bind "$unpacked/etc/$file" "/etc/$file"; done
# Without these mounts, libvirt leaves each qemu in the lab's control group, where "down" finds it.
umount --recursive /sys/fs/cgroup
exec "$@"
