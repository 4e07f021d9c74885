"""Pods on a node that is a guest. Nothing but the guest's console leads into them."""

from tests.e2e import datagrams, lab
from tests.e2e.case import LabTest
from tests.e2e.pod import SERVE, Pod, manifest
from tools.labctl import guest_node, process, shell

_PROBE = {"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 2, "timeoutSeconds": 10}}
_FLOW_PORT = 40000


def node_of_kind(kind):
    """A fixture."""

    def start(undo):
        undo.callback(guest_node.delete, lab.GUEST)
        guest_node.ensure(lab.GUEST, kind)

    return start


class GuestPod(Pod):
    def run(self, *argv):
        return self.run_in_network("/bin/busybox", *argv)

    def ask_udp(self, address, number, size=100):
        """All calls to one destination are one flow, since they have one source port."""
        program = "/usr/bin/python3", "-IS", datagrams.__file__
        return self.run_in_network(*program, "ask", address, number, size, _FLOW_PORT).strip()

    def run_in_network(self, *argv):
        enter = 'exec nsenter --net --target "$(pgrep -of " $0$")" "$@"'
        return guest_node.on(self.node, "sh", "-c", enter, self.name, *argv)


class GuestTest(LabTest):
    def guest_pod(self, name, **more):
        """It serves its name, and is ready once kubelet has fetched that."""
        name = self.unique(name)
        container = {"command": ["sh", "-c", SERVE, name], **_PROBE}
        return GuestPod.create(manifest(name, lab.GUEST, container=container, **more))

    def page(self, pod, address, port=8080, seconds=20):
        """None if there is no answer."""
        host = f"[{address}]" if ":" in address else address
        try:
            return pod.run("timeout", str(seconds), "wget", "-qO-", f"http://{host}:{port}").strip()
        except shell.LabError:
            return None

    def assert_talk(self, first, second):
        for client, server in ((first, second), (second, first)):
            for address in server.ips:
                self.assertEqual(server.name, self.page(client, address))
        full_size = ("ping", "-c", "1", "-W", "20", "-s", str(lab.MTU - 28), second.ip)
        self.assertIn(" 0% packet loss", first.run(*full_size))

    def await_no_trace_of(self, port):
        def is_gone():
            look = "cat /var/lib/k8s-neutron/*/*.json; ls /sys/class/net; ovs-vsctl -t9 show; true"
            return port["id"][:11] not in guest_node.on(lab.GUEST, "sh", "-c", look)

        lab.eventually("the guest to forget the port", is_gone)
        self.assertNotIn("Traceback", process.log_file(f"daemon-{lab.GUEST}").read_text())
