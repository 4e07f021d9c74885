# Sets up a guest of Nova: its one interface from the config drive, and its shell on the console.
mkdir /config
until mount -t iso9660 -o ro /dev/sr0 /config 2>/dev/null; do sleep 0.1; done
tr -d '"[]{}' </config/openstack/latest/network_data.json | tr , '\n' | awk '
  function length_of(mask, parts, count, bits, value) {
    for (count = split(mask, parts, /[.:]/); count; count--)
      for (value = ((mask ~ /:/ ? "0x" : "") parts[count]) + 0; value; value = int(value / 2))
        bits += value % 2
    return bits
  }
  $1 == "mtu:" { print "ip link set eth0 mtu", $2, "up" }
  $1 == "ip_address:" { address = $2 }
  $1 == "netmask:" && address { print "ip addr add", address "/" length_of($2), "dev eth0" }
  $1 == "netmask:" { address = ""; is_default = !length_of($2) }
  $1 == "gateway:" && is_default { print "ip route add default via", $2 }
' | sh

# Nova gives a guest no virtio port but that of libvirt's own agent.
dmesg -n 1
stty -F /dev/ttyS0 raw -echo
ln -s ttyS0 /dev/vport0p1
echo "The shell listens."
