"""A pod on one node pings a VM on the other."""

import json

from . import hosts, vm
from .kubernetes import kubectl
from .rest import neutron
from .seed import POD_NETWORK
from .shell import step, wait_for

_POD = "demo-pod"
_MANIFEST = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": _POD, "namespace": "default"},
    "spec": {
        "nodeName": "n1",
        "containers": [
            {
                "name": "main",
                "image": "busybox:lab",
                "command": ["sh", "-c", 'trap "exit 0" TERM; sleep 2147483647 & wait'],
            }
        ],
    },
}


def show() -> None:
    vm_port = vm.ensure("demo-vm", POD_NETWORK, "n2")
    address = vm.first_address(vm_port)
    step(f"Starting the pod {_POD} on n1")
    kubectl("apply", "-f", "-", stdin=json.dumps(_MANIFEST))
    kubectl("wait", "--for=condition=Ready", "--timeout=120s", f"pod/{_POD}")

    print(f"\n$ kubectl exec {_POD} -- ping -c 3 {address}")
    print(kubectl("exec", _POD, "--", "ping", "-c", "3", address))

    wait_for("the port to get its name", lambda: neutron.find("port", name=f"default/{_POD}"))
    ports = neutron.find("port", name=f"default/{_POD}") + neutron.find("port", id=vm_port["id"])
    print(f"In Neutron, on {POD_NETWORK}:")
    for port in ports:
        ip = vm.first_address(port)
        print(f"  {port['name']:17} {ip:13} {port['device_owner']:20} {port['id']}")
    print("\nOn br-int:")
    for port in ports:
        node, tap = port["binding:host_id"], vm.tap_name(port)
        bridge = hosts.on(node, "ovs-vsctl", "port-to-br", tap).strip()
        port_id = hosts.on(node, "ovs-vsctl", "get", "Interface", tap, "external_ids:iface-id")
        print(f"  {port['name']:17} {node} {bridge} {tap}  iface-id={port_id.strip()}")
    print('\nLook around: eval "$(tools/lab env)"; kubectl get pods -o wide; openstack port list')
    print(f"And: k8s-neutron trace pod/{_POD} vm/demo-vm; k8s-neutron topology -o demo.svg")
    print("Stop it all: tools/lab down")
