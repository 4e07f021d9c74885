# hold-host.sh HOST STORE PRIVATE_PATH...
# Furnishes a host's new namespaces, then stays to keep them alive.
set -euo pipefail
host=$1 store=$2
shift 2

echo "$host" >/proc/sys/kernel/hostname
ip link set lo up
mount -t tmpfs -o mode=755 run /run
mkdir /run/{cgroup,sysctl,netns,openvswitch,ovn,octavia}
echo "$host" >/run/lab-host

# A fresh sysfs shows this host's interfaces. The cgroup mounts must come along.
mount --rbind /sys/fs/cgroup /run/cgroup
mount -t sysfs sysfs /sys
mount --move /run/cgroup /sys/fs/cgroup

[ ! -e /etc/hosts ] || mount --bind "$store/etc/hosts" /etc/hosts
for path; do
  mkdir -p "$store$path"
  mount --bind "$store$path" "$path"
done

# These are machine-wide. kubelet insists on these values, so it gets plain files.
for pair in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  path=${pair%=*}
  echo "${pair#*=}" >"/run/sysctl/${path##*/}"
  mount --bind "/run/sysctl/${path##*/}" "/proc/sys/$path"
done

# For pods' mountPropagation. The link to the machine's mounts is already cut.
mount --make-rshared /
touch "$store/ready"
exec sleep infinity
