"""Pods on a node that is a guest. Nothing but the guest's console leads into them."""

from pathlib import Path

from tests.e2e import datagrams, lab
from tests.e2e.case import LabTest
from tests.e2e.pod import IDLE, LABEL, SERVE, Pod, manifest, python
from tests.e2e.service import DUAL, port
from tools.labctl import guest_node, layout, process, shell
from tools.labctl.kubernetes import kubectl

_PROBE = {"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 2, "timeoutSeconds": 10}}
_DNS_CACHE = "169.254.25.10"
_FLOW_PORT = 40000


def answering(name, address, number):
    """What makes a pod answer datagrams at a port, which it declares."""
    wanted = python(Path(datagrams.__file__).read_text())
    wanted["container"]["command"] += ["serve", name, address, str(number)]
    wanted["container"]["ports"] = [{"containerPort": number, "protocol": "UDP"}]
    return wanted


def node_of_kind(kind):
    """A fixture."""

    def start(undo):
        undo.callback(guest_node.delete, lab.GUEST)
        guest_node.ensure(lab.GUEST, kind)

    return start


class GuestPod(Pod):
    def run(self, *argv):
        return self._run_in_network("/bin/busybox", *argv)

    def ask_udp(self, address, number, size=100):
        """All calls to one destination are one flow, since they have one source port."""
        program = "/usr/bin/python3", "-IS", datagrams.__file__
        return self._run_in_network(*program, "ask", address, number, size, _FLOW_PORT).strip()

    def _run_in_network(self, *argv):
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

    def assert_translates(self, pod, other):
        """The pod on the guest follows Services that no load balancer would serve that way."""
        ports = [port(80, 8080), port(81, "nobody")]
        selector = {LABEL: "", "behind": pod.name}
        for each in (pod, other):
            kubectl("label", "-n", each.namespace, "pod", each.name, f"behind={pod.name}")
        service = self.service("table", ports, selector=selector, type="NodePort", **DUAL)

        def names(address, number=80):
            host = f"[{address}]" if ":" in address else address
            loop = f"for _ in $(seq 12); do wget -qO- http://{host}:{number} 2>&1; done; true"
            return set(pod.run("timeout", "60", "sh", "-c", loop).splitlines())

        def await_names(what, is_wanted, *where):
            lab.eventually(what, lambda: is_wanted(names(*where)), 150)

        both, node_port = {pod.name, other.name}, service.read()["spec"]["ports"][0]["nodePort"]
        for address, node in zip(service.ips, (layout.ADDRESS, layout.ADDRESS_V6), strict=True):
            await_names("both backends", both.__eq__, address)
            await_names("both at a node port", both.__eq__, node["n1"], node_port)
            self.assertIn("Connection refused", names(address, 81).pop())
        service.change(sessionAffinity="ClientIP")
        await_names("affinity", lambda heard: len(heard) == 1 and heard < both, service.ip)
        service.change(
            sessionAffinity="None", sessionAffinityConfig=None, internalTrafficPolicy="Local"
        )
        await_names("the local backend", {pod.name}.__eq__, service.ip)
        service.change(internalTrafficPolicy="Cluster", selector={**selector, "nothing": ""})
        await_names("a refusal", lambda heard: "refused" in heard.pop(), service.ip)

    def await_udp(self, expected, pod, *where):
        lab.eventually(f"{expected} at {where}", lambda: pod.ask_udp(*where) == expected, 150)

    def assert_udp_flows_follow(self, pod):
        """A flow of the pod on the guest gets its first backend, and moves when that one goes."""
        for name in ("first", "second"):
            self.pod(name, "n2", labels={LABEL: "", "udp": name}, **answering(name, "::", 7000))
        service = self.service("udp", [port(80, protocol="UDP")], selector={"udp": "none"}, **DUAL)
        for name, heard in (("none", "refused"), ("first", "first 100"), ("second", "second 100")):
            service.change(selector={"udp": name})
            for address in service.ips:
                self.await_udp(heard, pod, address, 80)
        for address in service.ips:
            for size in (1500, 4000):
                self.await_udp(f"second {size}", pod, address, 80, size)

    def assert_node_is_reached(self, pod, other, query_size):
        """Pods here and elsewhere reach the guest's kubelet, a hostNetwork endpoint and no more."""
        selector = {LABEL: "", "on": "host"}
        script = f"mkdir /w; cd /w; echo host >index.html; httpd -p 8080; httpd -p 8081; {IDLE}"
        on_host = {"hostNetwork": True, "labels": selector}
        endpoint = self.pod("host", lab.GUEST, script=script, **on_host)
        service = self.service("host", [port(80, 8080)], selector=selector)
        for argv in (
            ("sysctl", "-w", "net.ipv4.conf.all.rp_filter=1"),  # As on Red Hat's systems.
            ("modprobe", "dummy"),
            ("ip", "link", "add", "nodelocaldns", "type", "dummy"),
            ("ip", "address", "add", f"{_DNS_CACHE}/32", "dev", "nodelocaldns"),
        ):
            guest_node.on(lab.GUEST, *argv)
        self.addCleanup(guest_node.on, lab.GUEST, "ip", "link", "del", "nodelocaldns")
        self.pod("cache", lab.GUEST, hostNetwork=True, **answering("cache", _DNS_CACHE, 53))

        host_ip = endpoint.ready().read()["status"]["hostIP"]
        self.pod("udp", lab.GUEST, hostNetwork=True, **answering("host", host_ip, 8125))
        for client in (pod, other):
            lab.eventually("the endpoint", lambda c=client: self.page(c, service.ip, 80, 5), 150)
            self.assertEqual("host", self.page(client, service.ip, 80))
            self.assertIsNone(self.page(client, host_ip, 8081, seconds=3))
            for address in (host_ip, layout.ADDRESS["n1"]):
                # Only kubelet's TLS server is there to call plain HTTP a bad request.
                fetch = f"timeout 20 wget -qO- http://{address}:10250 2>&1; true"
                self.assertIn("400 Bad Request", client.run("sh", "-c", fetch))
        self.await_udp("host 100", pod, host_ip, 8125)
        self.await_udp(f"cache {query_size}", pod, _DNS_CACHE, 53, query_size)

    def await_no_trace_of(self, port):
        def is_gone():
            look = "cat /var/lib/k8s-neutron/*/*.json; ls /sys/class/net; ovs-vsctl -t9 show; true"
            return port["id"][:11] not in guest_node.on(lab.GUEST, "sh", "-c", look)

        lab.eventually("the guest to forget the port", is_gone)
        self.assertNotIn("Traceback", process.log_file(f"daemon-{lab.GUEST}").read_text())
