# guest-node.sh NAME STORE LOGS MODULES PRIVATE_PATH...
# Furnishes a guest that is to be a node. It has a kernel of its own, and shares only LOGS.
set -euo pipefail
name=$1 store=$2 logs=$3 modules=$4
shift 4

echo "$name" >/proc/sys/kernel/hostname
mkdir -p /lib/modules /dev/{pts,shm} /run/{netns,openvswitch,ovn} "$store/containerd"
echo "$name" >/run/lab-host
mount --bind "$modules" /lib/modules
mount -t 9p -o trans=virtio logs "$logs"
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
for path in "$@" "$store/containerd"; do
  mount -t tmpfs private "$path"
  [ ! -d "$store$path" ] || cp -a "$store$path/." "$path"
done
mount --make-rshared /
sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
