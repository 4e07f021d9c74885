"""Pods beside a VM that real Nova has booted, on a node that runs nova-compute."""

import contextlib
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.e2e import lab, traffic
from tests.e2e.case import OURS, LabTest, only_if
from tests.e2e.pod import LABEL, SERVE
from tests.e2e.service import port
from tools.labctl import cgroups, hosts, layout, nova, nova_vm, process, seed, shell, vm
from tools.labctl.rest import neutron

VM = "e2e-nova"
NODE = "n1"
COMPUTE = f"nova-compute-{NODE}"
NOVA_LOGS = ("nova-api", "nova-conductor", "placement", COMPUTE)
HEALED = "Updated the network info_cache for instance"
PARKED_MARK = "8fff-8fff-ffffffffffff"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
FAR = {LABEL: "far"}  # No Service selects it.


def _boot(undo):
    undo.callback(vm.delete, VM)
    return vm.ensure(VM, seed.POD_NETWORK, NODE)


def row(port):
    """What changes if the port is plugged again, or if its device is made anew."""
    columns = "_uuid", "ofport", "ifindex", "external_ids"
    return hosts.on(NODE, "ovs-vsctl", "get", "Interface", vm.tap_name(port), *columns)


def usages():
    providers = nova.placement.call("GET", "resource_providers")["resource_providers"]
    return {
        provider["name"]: nova.placement.call(
            "GET", f"resource_providers/{provider['uuid']}/usages"
        )["usages"]
        for provider in providers
    }


@only_if(layout.PROFILE.has_nova)
class NovaTest(LabTest):
    fixture = staticmethod(_boot)

    def setUp(self):
        super().setUp()
        self._log_sizes |= {name: process.log_file(name).stat().st_size for name in NOVA_LOGS}
        self.vm_port, self.server = self.shared, self.shared["device_id"]
        self.vm_ip = vm.first_address(self.vm_port)

    def neighbours(self):
        """A pod on the VM's subnet and hypervisor, and a pod on the other node."""
        pods = self.pod("near", NODE, namespace="default"), self.pod("far", "n2")
        for pod in pods:
            pod.ready()
        return pods

    def ours(self, pod):
        """The pod's port, the node's port and the node's warm ports, once they are at rest."""
        lab.await_rest()

        def settled():
            bound = {"device_owner": "compute:k8s-neutron", "binding:host_id": NODE}
            ports = neutron.find("port", **bound)
            is_named = any(port["name"].endswith(f"/{pod.name}") for port in ports)
            is_active = all(port["status"] == "ACTIVE" for port in ports)
            return is_named and is_active and lab.parked(NODE) and ports

        ports = lab.eventually("our ports to settle, with a warm one among them", settled)
        self.assertIn(lab.node_port(NODE)["id"], [port["id"] for port in ports])
        # The daemon marks the row of a warm port only some time after its pod has started.
        lab.eventually("the pod's mark", lambda: PARKED_MARK not in row(pod.port()))
        return {port["id"]: (port, row(port)) for port in ports}

    def novas(self):
        server = nova_vm.server(VM)
        state = [server[key] for key in ("status", "updated", "addresses")]
        return neutron.find("port", id=self.vm_port["id"]), row(self.vm_port), state

    @contextlib.contextmanager
    def no_loss_to(self, pod, peer):
        """Neither from the peer, nor from the node's own port."""
        with (
            traffic.Stream(peer.netns, pod) as from_peer,
            traffic.Stream(lab.netns(NODE), pod) as from_node,
        ):
            yield
        for stream in (from_peer, from_node):
            self.assertEqual([], stream.lost)
            self.assertGreater(stream.answered, 10)

    @contextlib.contextmanager
    def no_loss_to_the_vm(self, pod):
        self.assert_reaches(pod, self.vm_ip)
        argv = ["nsenter", f"--net={pod.netns}", "ping", "-n", "-i0.2", "-c3000", self.vm_ip]
        # Its output fits no pipe for long, unless it is read.
        with (
            subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as ping,
            ThreadPoolExecutor(1) as reader,
        ):
            output = reader.submit(ping.stdout.read)
            try:
                yield
                self.assert_reaches(pod, self.vm_ip)
            finally:
                ping.send_signal(signal.SIGINT)
        answered = sorted(map(int, re.findall(r"bytes from \S+ icmp_seq=(\d+)", output.result())))
        sent = int(re.search(r"(\d+) packets transmitted", output.result())[1])
        self.assertEqual(list(range(1, len(answered) + 1)), answered)
        self.assertGreaterEqual(len(answered), max(sent - 5, 5))  # The last may be on their way.

    def events(self):
        """The server of each event that Neutron has sent Nova during this test."""
        return re.findall(r"Nova event .*'server_uuid': '([^']*)'", self.log("neutron"))

    def await_heal(self):
        before = self.log(COMPUTE).count(HEALED)
        lab.eventually("Nova's heal task", lambda: self.log(COMPUTE).count(HEALED) > before)

    def assert_no_complaints(self):
        for name in NOVA_LOGS:
            self.assertEqual([], re.findall(r".* \d+ ERROR .*", self.log(name)), name)
        self.assertNotIn("Failed to notify nova", self.log("neutron"))

    def test_the_vm_is_a_qemu_of_the_node_that_the_lab_can_end(self):
        pid_file = f"/run/libvirt/qemu/{self.server}.pid"
        pid = int(hosts.on(NODE, "cat", pid_file))
        self.assertIn(pid, cgroups.members(f"libvirtd-{NODE}"))
        self.assertTrue(Path(f"/proc/{pid}/ns/net").samefile(lab.netns(NODE)))

    def test_trace_finds_the_vm_by_the_servers_id(self):
        pod = self.pod("pod", NODE, namespace="default").ready()
        status, answer = lab.ask("trace", f"vm/{self.server}", f"pod/default/{pod.name}")
        self.assertEqual((0, "passes"), (status, answer["verdict"]))

    def test_restarts_of_nova_compute_leave_pods_warm_ports_and_the_nodes_port_alone(self):
        used = usages()
        near, far = self.neighbours()
        before = self.ours(near)
        with self.no_loss_to(near, far), self.no_loss_to_the_vm(near):
            for how in ("stop", "kill"):
                self.restart(COMPUTE, how)
                self.await_heal()
        self.assertEqual(2, self.log(COMPUTE).count("Successfully plugged vif"))
        self.assertEqual(used, usages(), "Each start counts the host's resources anew.")
        self.assertEqual(before, self.ours(near))
        later = self.pod("later", NODE, namespace="default").ready()
        self.assertIn(later.port()["id"], before, "It has taken a warm port.")
        self.assert_reaches(later, self.vm_ip)

    def test_our_restarts_and_collection_leave_the_vm_and_its_port_alone(self):
        first, second = (self.pod(name, NODE, namespace="default") for name in ("first", "second"))
        near, _ = self.neighbours()
        for pod in (first, second):
            pod.ready().port()
        before, events = self.novas(), self.events()
        with self.no_loss_to_the_vm(near):
            for how in ("stop", "kill"):
                shell.together(*(partial(self.restart, name, how) for name in OURS))
            # Both gc and the controller get a port of the VM's network to collect.
            self.stop("controller")
            first.delete()
            collected = lab.operate("gc", "--delete")
            self.assertEqual((0, []), (collected.returncode, first.ports()), collected.stderr)
            second.delete()
            lab.start("controller")
            lab.eventually("the resync", lambda: not second.ports())
        self.assertEqual(before, self.novas())
        self.assertEqual(events, self.events())
        self.assert_no_complaints()

    def test_a_vm_on_a_namespaces_network_comes_reboots_and_goes_and_pods_lose_nothing(self):
        name, near, far = (
            self.unique("vm"),
            self.pod("near", NODE, script=SERVE),
            self.pod("far", "n2", labels=FAR),
        )
        web = self.service("web", [port(80, 8080)], selector={LABEL: ""})
        before = self.ours(near.ready())
        lab.eventually("its member", web.members)
        self.addCleanup(vm.delete, name)
        with self.no_loss_to(near, far.ready()):
            its_port = vm.ensure(name, near.port()["network_id"], NODE)
            first_boot = lab.command("exec", name, "cat", BOOT_ID)
            nova_vm.hard_reboot(name)
            self.assertNotEqual(first_boot, lab.command("exec", name, "cat", BOOT_ID))
            for address in (f"{near.ip}:8080", web.ip):
                self.assertEqual(
                    near.name, lab.command("exec", name, "wget", "-qO-", f"http://{address}")
                )
            vm.delete(name)
        self.assertEqual([], neutron.find("port", id=its_port["id"]))
        self.assertNotIn(vm.tap_name(its_port), lab.rows(NODE) | lab.devices(NODE))
        self.assertEqual(before, self.ours(near))

    def test_nova_and_placement_hear_nothing_of_pods(self):
        before = usages()
        self.assertEqual({"n1": 1, "n2": 0}, {node: used["VCPU"] for node, used in before.items()})
        near, far = self.neighbours()
        # Neutron would tell Nova of each of these changes to a VM's port.
        self.change("port", near.port()["id"], name="renamed")
        public = neutron.find("network", name="public")[0]["id"]
        self.create("floatingip", floating_network_id=public, port_id=far.port()["id"])
        self.await_heal()
        self.assertEqual(before, usages())
        listed = nova.api.call("GET", "servers/detail?all_tenants=1")["servers"]
        self.assertEqual([self.server], [server["id"] for server in listed])
        interfaces = f"servers/{self.server}/os-interface"
        attached = nova.api.call("GET", interfaces)["interfaceAttachments"]
        self.assertEqual([self.vm_port["id"]], [each["port_id"] for each in attached])
        far.delete()
        lab.eventually("its port to go", lambda: not far.ports())

        # This shows that the notifier is on.
        earlier = self.events()
        self.change("port", self.vm_port["id"], description="changed")
        lab.eventually("the VM's event", lambda: self.events() != earlier)
        self.assertEqual({self.server}, set(self.events()))
        self.assertEqual(
            {"200"}, set(re.findall(r'external-events HTTP/1.1" (\d+)', self.log("nova-api")))
        )
        self.assert_no_complaints()

    def test_nova_gives_no_port_of_ours_to_a_vm(self):
        near, _ = self.neighbours()
        before = self.ours(near)
        for port_id in before:
            with self.assertRaisesRegex(shell.LabError, "409 .* is still in use"):
                attachment = {"interfaceAttachment": {"port_id": port_id}}
                nova.api.call("POST", f"servers/{self.server}/os-interface", attachment)
        self.assertEqual(before, self.ours(near))
        self.assert_reaches(near, self.vm_ip)
