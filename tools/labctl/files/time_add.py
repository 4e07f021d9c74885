"""time_add.py NAMESPACE POD UID: prints the seconds of one ADD, with the start of its process."""

import json
import subprocess
import sys
import time

namespace, pod, uid = sys.argv[1:]
config = json.dumps({"cniVersion": "1.0.0", "name": "bench", "type": "k8s-neutron-cni"}).encode()
variables = {
    "CNI_CONTAINERID": uid,
    "CNI_NETNS": f"/run/netns/{uid}",
    "CNI_IFNAME": "eth0",
    "CNI_ARGS": f"K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={pod};K8S_POD_UID={uid}",
}


def call(command):
    env, began = {"CNI_COMMAND": command, **variables}, time.monotonic()
    program = "/opt/cni/bin/k8s-neutron-cni"
    subprocess.run([program], input=config, env=env, stdout=subprocess.PIPE, check=True)
    return time.monotonic() - began


subprocess.run(["ip", "netns", "add", uid], check=True)
try:
    print(call("ADD"))
finally:
    call("DEL")
    subprocess.run(["ip", "netns", "del", uid], check=True)
