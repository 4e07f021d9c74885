# A request is the line "ID BASE64-COMMAND", and its reply "ID STATUS BASE64-OUTPUT".
# Reads return at once while nobody is connected, hence the pause: a timed read of an
# empty pipe, because starting sleep over and over is costly under emulation.
mkfifo /dev/pause
exec 3<>"$(echo /dev/vport*1)" 4<>/dev/pause
while :; do
  read -r id command <&3 || { read -rt 0.1 _ <&4; continue; }
  sh -c "$(echo "$command" | /bin/busybox base64 -d)" >"/dev/$id" 2>&1 </dev/null 3>&- 4>&-
  echo "$id $? $(/bin/busybox base64 -w0 "/dev/$id")" >&3
  /bin/busybox rm "/dev/$id"
done
