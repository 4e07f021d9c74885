"""NetworkAttachmentDefinitions, and frames on a pod's extra interface."""

import contextlib
import json
import socket
import struct

from tests.e2e import lab, traffic
from tools.labctl import kube_api

STATUS = "k8s.v1.cni.cncf.io/network-status"
RESOURCE = "ovs-cni.network.kubevirt.io/"

_PATH = "/apis/k8s.cni.cncf.io/v1/namespaces/{}/network-attachment-definitions"
_ALL_FRAMES, _EXPERIMENT, _TAGGED = 3, 0x88B5, 0x8100
_SOL_PACKET, _PACKET_AUXDATA = 263, 8


def define(test, name, config=None, namespace=lab.NAMESPACE, annotations=None):
    """Or changes it. It lasts for the test."""
    path = _PATH.format(namespace)
    wanted = {
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"config": json.dumps({"cniVersion": "0.4.0", **config})} if config else {},
    }
    test.addCleanup(kube_api.call, "DELETE", f"{path}/{name}")
    if lab.get(f"{path}/{name}"):
        kube_api.call("PATCH", f"{path}/{name}", wanted)
    else:
        lab.create(path, wanted)


def on_br1(**more):
    return {"type": "ovs", "bridge": "br1", **more}


def on_neutron(**more):
    return {"type": "k8s-neutron-cni", **more}


def host_local(cidr):
    return {"type": "host-local", "subnet": cidr}


def asking(selections):
    """The arguments for a pod."""
    text = selections if isinstance(selections, str) else json.dumps(selections)
    return {"annotations": {"k8s.v1.cni.cncf.io/networks": text}}


def status(pod):
    """By interface."""
    text = lab.eventually(STATUS, lambda: pod.read()["metadata"]["annotations"].get(STATUS))
    return {entry["interface"]: entry for entry in json.loads(text)}


class Wire:
    """Broadcasts words, and hears them. Tags are made by hand: the kernel may have no VLANs."""

    def __init__(self, test, netns, device="net1"):
        self._link = test.enterContext(traffic.socket_in(netns, socket.AF_PACKET, socket.SOCK_RAW))
        self._link.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
        self._link.bind((device, _ALL_FRAMES))
        self._link.setblocking(False)
        self._heard = set()

    def say(self, word, vlan=None):
        tag = struct.pack("!HH", _TAGGED, vlan) if vlan else b""
        header = b"\xff" * 6 + self._link.getsockname()[4] + tag + struct.pack("!H", _EXPERIMENT)
        self._link.send(header + word.encode().ljust(50))

    def heard(self):
        """Each word so far, with its tag or 0."""
        with contextlib.suppress(BlockingIOError):
            while True:
                frame, ((_, _, about),), _, (_, kind, direction, *_) = self._link.recvmsg(2000, 64)
                if kind == _EXPERIMENT and direction != socket.PACKET_OUTGOING:
                    vlan = struct.unpack_from("16xH", about)[0] & 0xFFF
                    self._heard.add((frame[14:].decode().strip(), vlan))
        return self._heard
