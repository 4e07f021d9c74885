"""Tests of Services share the pods a and b, which answer, and two clients on another network.

The client that is a pod has a Service table. The one that is a VM uses the load balancers.
"""

from tests.e2e import lab, traffic
from tests.e2e.case import LabTest
from tests.e2e.pod import Pod, manifest
from tools.labctl import kube_api, seed, vm

BOTH = {"app": "backend"}
A, B = ("a", 7000), ("b", 7000)
_VM = "e2e-client"


def _start(undo):
    undo.callback(_delete)
    a, b = (
        Pod.create(
            manifest(
                name,
                node,
                labels={**BOTH, "name": name},
                container={"ports": [{"name": "named", "containerPort": named}]},
            )
        )
        for name, node, named in (("a", "n1", 7001), ("b", "n2", 7002))
    )
    client = Pod.create(manifest("client", "n2", namespace="default", labels={"app": "client"}))
    undo.callback(_delete_vm)
    vm_port, vm_netns = vm.start_without_guest(_VM, seed.POD_NETWORK, "n2")
    for pod in (a, b):
        undo.callback(traffic.Responder(pod.ready().netns, pod.name, (7000, 7001, 7002)).close)
    client.ready().port()
    return a, b, client, vm_netns, lab.addresses(vm_port)


def _delete_vm():
    taps = set(map(vm.tap_name, lab.ports_named(_VM)))
    vm.delete(_VM)
    for tap in taps:  # A connection that is still closing keeps the namespace alive.
        lab.attempt("n2", "ip", "link", "del", tap)
    lab.eventually("the VM's device to go", lambda: not taps & lab.devices("n2"))


def _delete():
    names = ("e2e/a", "e2e/b", "default/client")
    taps = {lab.row_of(port) for name in names for port in lab.ports_named(name)}
    for name in names:
        kube_api.call("DELETE", "namespaces/{}/pods/{}".format(*name.split("/")))
    lab.eventually("their devices to go", lambda: not taps & (lab.rows("n1") | lab.rows("n2")))
    lab.eventually("their ports to go", lambda: not any(map(lab.ports_named, names)))


class ServiceTest(LabTest):
    fixture = staticmethod(_start)

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.a, cls.b, client, cls.vm, cls.vm_ips = cls.shared
        cls.client, cls.client_ips = client.netns, client.ips

    def answers(self, address, port=80, protocol="TCP", source=None, count=30):
        """None, unless each of so many connections is answered."""
        heard = set()
        for _ in range(count):
            if not (answer := traffic.ask(source or self.client, address, port, protocol, 1)):
                return None
            heard.add(answer)
        return heard

    def assert_served_by(self, backends, *where, **how):
        """Waits until just these answer. Returns the addresses that they see."""
        heard = []

        def is_so():
            heard[:] = self.answers(*where, **how) or ()
            return {(reply.name, reply.port) for reply in heard} == set(backends)

        lab.eventually(f"{backends} to answer at {where}", is_so, 60)
        return {reply.client for reply in heard}

    def assert_refused(self, address, port=80, protocol="TCP", source=None):
        where = source or self.client, address, port, protocol
        lab.eventually(f"a refusal at {address} {port}", lambda: traffic.is_refused(*where), 60)

    def assert_silent(self, address, port=80, protocol="TCP", source=None):
        def is_so():
            asked = (traffic.ask(source or self.client, address, port, protocol) for _ in range(2))
            return not any(asked)

        lab.eventually(f"silence at {address} {port}", is_so, 60)


class LoadBalancerTest(ServiceTest):
    """The usual client is the VM, since a pod would not use the load balancer."""

    def setUp(self):
        super().setUp()
        self.client = self.vm
