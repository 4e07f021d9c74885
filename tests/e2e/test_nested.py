"""A node that is a VM on a trunk, in one cluster with n1 and n2."""

import json
from functools import partial

from tests.e2e import extras, lab, policy
from tests.e2e.case import LabTest, thorough
from tests.e2e.extras import asking, define, on_neutron
from tests.e2e.guest import node_of_kind
from tests.e2e.guest_services import GuestServiceTest
from tests.e2e.pod import LABEL, SERVE
from tests.e2e.policy import pods, rule, spec
from tests.e2e.service import port
from tools.labctl import guest_node, kube_api, layout, process, seed
from tools.labctl.rest import neutron

VM = "e2e-vm"


def vlans():
    (trunk,) = neutron.find("trunk", name=lab.GUEST)
    return {subport["port_id"]: subport["segmentation_id"] for subport in trunk["sub_ports"]}


def role(name):
    return {"labels": {LABEL: "", "role": name}}


class NestedTest(GuestServiceTest):
    fixture = node_of_kind(guest_node.NESTED)

    def test_a_nested_pod_talks_to_a_pod_a_vm_and_a_service_until_a_policy_stops_it(self):
        nested = self.guest_pod("nested", **role("nested"))
        bare = self.pod("bare", "n2", script=SERVE, **role("bare"))
        to_bare, to_nested = (
            self.service(name, [port(80, 8080)], selector={"role": name})
            for name in ("bare", "nested")
        )
        self.addCleanup(lab.command, "vm", VM, "--delete")
        vm_ip = lab.command("vm", VM, "--network", seed.POD_NETWORK, "--node", "n2")
        lab.command("exec", VM, "sh", "-c", "mkdir /w; echo vm >/w/index.html; httpd -p 80 -h /w")

        self.assert_talk(nested.ready(), bare.ready())
        own = nested.port()
        self.assertEqual("trunk:subport", own["device_owner"])
        self.assertEqual(vlans()[own["id"]], nested.interface()["vlan"])
        self.assertEqual("vm", self.page(nested, vm_ip, 80))
        lab.eventually("a Service", lambda: self.page(nested, to_bare.ip, 80) == bare.name)
        lab.eventually("a Service", lambda: self.page(bare, to_nested.ip, 80) == nested.name)

        closed = spec(pods(role="nested"), ingress=[], egress=[rule(pods(role="bare"))])
        policy.put(lab.NAMESPACE, "p", closed)
        lab.eventually("the policy", lambda: not self.page(bare, nested.ip, seconds=2))
        self.assertEqual(bare.name, self.page(nested, bare.ip))
        self.assertIsNone(self.page(nested, vm_ip, 80, seconds=4))
        probe = ("busybox", "timeout", "20", "wget", "-qO-", f"http://{nested.ip}:8080")
        self.assertEqual(nested.name, guest_node.on(lab.GUEST, *probe).strip())

        nested.delete()
        lab.eventually("the subport to go", lambda: own["id"] not in vlans())
        self.await_no_trace_of(own)

    @thorough
    def test_a_members_rights_do_for_namespaces_warm_ports_and_extra_interfaces(self):
        bare = self.pod("bare", "n2", script=SERVE).ready()
        self.configure("controller", f"[neutron]\nusername = {seed.MEMBER_USER}\n")
        namespace = self.namespace("own").name
        define(self, "vms", on_neutron(subnet="pod-subnet"), namespace=namespace)
        cold = self.guest_pod("cold", namespace=namespace, **asking("vms")).ready()
        self.assert_talk(cold, bare)
        self.assertEqual(cold.name, self.page(bare, extras.status(cold)["net1"]["ips"][0]))

        def warm_ids():
            found = lab.ports_named(f"{lab.WARM_NAME}{lab.GUEST}")
            return {port["id"] for port in found if port["network_id"] == cold.port()["network_id"]}

        ready_made = lab.eventually("a warm subport", lambda: warm_ids() & vlans().keys())
        lab.await_rest()
        warm = self.guest_pod("warm", namespace=namespace).ready()
        self.assertIn(warm.port()["id"], ready_made)
        self.assert_talk(warm, cold)
        self.assertEqual(({}, {}), (cold.warnings(), warm.warnings()))

    @thorough
    def test_a_pod_outlasts_its_daemon_and_gets_its_deleted_subport_back(self):
        pod, bare = self.guest_pod("pod"), self.pod("bare", "n2", script=SERVE)
        own, vlan = pod.ready().port(), pod.interface()["vlan"]
        log = process.log_file(f"daemon-{lab.GUEST}")
        starts = log.read_text().count("Started")
        guest_node.on(lab.GUEST, "bash", "-c", 'kill -KILL -- "-$(cat /run/daemon.pid)"')
        self.assert_talk(pod, bare.ready())
        guest_node.start_daemon(lab.GUEST)
        lab.eventually("the daemon", lambda: log.read_text().count("Started") > starts, 300)
        self.assert_translates(pod, bare)

        (trunk,) = neutron.find("trunk", name=lab.GUEST)
        removal = {"sub_ports": [{"port_id": own["id"]}]}
        neutron.call("PUT", f"trunks/{trunk['id']}/remove_subports", removal)
        neutron.call("DELETE", f"ports/{own['id']}")
        pod.warning("PortRestored")
        self.assertEqual(vlan, vlans()[pod.port()["id"]])
        self.assert_talk(pod, bare)
        restored = pod.port()
        pod.delete()
        for subport in (own, restored):
            self.await_no_trace_of(subport)

    @thorough
    def test_a_pod_reaches_its_node_and_the_right_backends_over_tcp_and_udp(self):
        pod = self.guest_pod("pod", labels={LABEL: "", "role": "client"})
        other = self.pod("other", "n2")
        self.assert_udp_flows_follow(pod.ready())
        host_ip = self.assert_node_is_reached(pod, other.ready(), query_size=1400, families=1)
        # This port is not open. The router leads to it, and the VM's own group admits pods.
        self.assertEqual("host", self.page(other, host_ip, 8081))
        self.assert_backends_are_chosen(pod)

    @thorough
    def test_a_pod_loses_no_request_while_its_backends_are_replaced(self):
        self.assert_loses_no_request(self.guest_pod("pod").ready())


class MissingTrunkTest(LabTest):
    @thorough
    def test_each_step_towards_a_trunk_is_named_and_the_networks_get_its_mtu(self):
        self.at_the_end(self.restore_mtus)
        name = self.unique("vm")
        network = self.create("network", name=layout.WORKERS, mtu=1300)["id"]
        fields = {"network_id": network, "ip_version": 4, "enable_dhcp": False}
        self.create("subnet", name=layout.WORKERS, cidr=layout.WORKERS_RANGE, **fields)
        parent = self.create("port", network_id=network)
        node = {
            "metadata": {"name": name, "labels": {"k8s-neutron.io/vif-driver": "nested-vlan"}},
            "status": {"addresses": [{"type": "InternalIP", "address": lab.addresses(parent)[0]}]},
        }
        self.addCleanup(kube_api.call, "DELETE", f"nodes/{name}")
        uid = lab.create("nodes", node)["metadata"]["uid"]
        self.assertIn(f"trunk create --parent-port {parent['id']}", lab.warning(uid, "NoTrunk"))
        self.create("trunk", port_id=parent["id"])
        self.restart("controller")  # Instead of a wait for the next resync.
        maps = f"namespaces/k8s-neutron/configmaps/k8s-neutron-node-{name}"
        document = lab.eventually("its port", lambda: (lab.get(maps) or {}).get("data"))["v1.json"]
        self.assertEqual(1300, json.loads(document)["interface"]["mtu"])
        # Neutron adds no subport whose network has a larger MTU than the trunk's.
        pod = self.pod("pod", name, namespace=self.namespace("new").name)
        self.addCleanup(pod.delete, "--force", "--grace-period=0")
        self.assertEqual(("vlan", 1300), (pod.interface()["kind"], pod.interface()["mtu"]))
        (operators,) = neutron.find("network", name=seed.POD_NETWORK)
        self.assertEqual(lab.MTU, operators["mtu"])

    def restore_mtus(self):
        """The controller never raises an MTU."""
        lab.stop("controller")
        for network in neutron.find("network", project_id=self.project, mtu="1300"):
            neutron.call("PUT", f"networks/{network['id']}", {"network": {"mtu": lab.MTU}})
        lab.start("controller")
        for node in layout.NODES:
            look = partial(lab.attempt, node, "cat", "/sys/class/net/k8s-neutron0/mtu")
            lab.eventually(f"{node}'s MTU", lambda look=look: look().stdout == f"{lab.MTU}\n")
