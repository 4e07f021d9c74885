#!/bin/busybox sh
# A guest's only process. The kernel's command line gives it $addresses, $gateways and $mtu.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
modprobe -a virtio_pci virtio_net virtio_console

ip link set lo up
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
ip link set eth0 mtu "$mtu" up
for address in ${addresses//,/ }; do ip addr add "$address" dev eth0; done
for gateway in ${gateways//,/ }; do ip route add default via "$gateway"; done

# A request is the line "ID BASE64-COMMAND", and its reply "ID STATUS BASE64-OUTPUT".
# Reads return at once while nobody is connected, hence the pause: a timed read of an
# empty pipe, because starting sleep over and over is costly under emulation.
until [ -e /dev/vport*1 ]; do sleep 0.1; done
mkfifo /tmp/pause
exec 3<>"$(echo /dev/vport*1)" 4<>/tmp/pause
while :; do
  read -r id command <&3 || { read -rt 0.1 _ <&4; continue; }
  sh -c "$(echo "$command" | base64 -d)" >"/tmp/$id" 2>&1 </dev/null 3>&- 4>&-
  echo "$id $? $(base64 -w0 "/tmp/$id")" >&3
  rm "/tmp/$id"
done
