# boot-systemd.sh UNPACKED_DEBS STORE
# Runs on a lab host as the first process of new PID, mount, UTS, IPC and cgroup namespaces,
# and becomes systemd. The machine's files are read-only here, and none of its units is loaded.
set -euo pipefail
debs=$1 store=$2

# The host's later mounts, such as the pods' network namespaces, arrive here. None goes back.
mount --make-rslave /

# The programs are those of the package that the lab has unpacked.
mount -t overlay -o "lowerdir=$debs/usr:/usr" usr /usr
for folder in bin lib; do
  [ ! -d "$debs/$folder" ] || mount -t overlay -o "lowerdir=$debs/$folder:/usr/$folder" usr "/usr/$folder"
done

mkdir -p "$store"/{dev,config,home} /run/systemd
mount --bind "$store" "$store"
mount --bind "$store/config" /etc/k8s-neutron
mount -t tmpfs -o mode=755 dev "$store/dev"
for device in null zero full random urandom tty; do cp -a "/dev/$device" "$store/dev"; done
mkdir "$store"/dev/{pts,shm}
ln -s pts/ptmx "$store/dev/ptmx"
mount --rbind "$store/dev" /dev
for folder in /etc/systemd /run/systemd /usr/local/bin /usr/lib/systemd/system{,-generators} /var/log /var/tmp; do
  mount -t tmpfs -o mode=755 private "$folder"
done
uname -n >"$store/hostname"
for file in hostname machine-id; do [ ! -e "/etc/$file" ] || mount --bind "$store/$file" "/etc/$file"; done

mount -t cgroup2 cgroup /sys/fs/cgroup
mount -o remount,bind,ro /sys
for folder in /proc/sys/{fs,kernel,vm}; do mount --bind -o ro "$folder" "$folder"; done
mount -o remount,bind,ro /
mount -t tmpfs private /tmp
mount --make-rshared /

# systemd gets the package's units for the journal, and empty targets.
mkdir /etc/systemd/system
cd /usr/lib/systemd/system
find "$debs" -path '*/systemd/system/*' -type f -regex '.*/systemd-journald\.\(service\|socket\)' \
  -exec cp -t . {} +
for target in sysinit basic network-online; do echo "[Unit]" >"$target.target"; done
printf '[Unit]\nWants=systemd-journald.service\n' >multi-user.target
printf '[Journal]\nReadKMsg=no\nAudit=\n' >/etc/systemd/journald.conf
cd /
exec env -i container=lab /usr/lib/systemd/systemd --unit=multi-user.target --log-target=journal
