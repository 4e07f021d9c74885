"""Offers that NetworkGrants make while the controller runs."""

import json
from ipaddress import ip_address, ip_network

from tests.e2e import lab, traffic
from tests.e2e.case import LabTest, thorough, with_octavia
from tests.e2e.extras import asking, define, on_br1, on_neutron
from tests.e2e.grant import NetworkGrant
from tests.e2e.pod import LABEL, PROBED, SERVE
from tests.e2e.service import port
from tools.labctl import layout, shell, vm
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

IP, FLOATING, GROUPS = (f"k8s-neutron.io/{key}" for key in ("ip", "floating-ip", "security-groups"))
MANIFEST = layout.CHECKOUT / "etc/kubernetes/network-grants.yaml"
OURS = {"namespaces": [lab.NAMESPACE]}


class GrantsTest(LabTest):
    def subnet(self, name, cidr):
        network = self.create("network", name=self.unique(f"{name}-net"))
        fields = {"ip_version": 4, "cidr": cidr, "enable_dhcp": False, "name": self.unique(name)}
        return self.create("subnet", network_id=network["id"], **fields)

    def group(self, name, **rule):
        group = self.create("security_group", name=self.unique(name))
        if rule:
            fields = {"direction": "ingress", "protocol": "tcp", "project_id": self.project}
            neutron.create("security_group_rule", security_group_id=group["id"], **fields | rule)
        return group

    def respond(self, netns):
        self.addCleanup(traffic.Responder(netns, "here", [7000]).close)

    def await_answer(self, source, address, number=7000, is_given=True):
        def is_so():
            return bool(traffic.ask(source, address, number)) == is_given

        lab.eventually(f"{'an' if is_given else 'no'} answer at {address}", is_so)

    def await_withdrawal(self, namespace, words):
        uid = lab.get(f"namespaces/{namespace}")["metadata"]["uid"]
        lab.eventually(words, lambda: words in lab.warnings(uid).get("OfferWithdrawn", ""))

    @thorough
    def test_a_subnet_follows_a_label_and_outlives_a_bad_edit_and_its_withdrawal(self):
        subnet = self.subnet("db", "10.82.0.0/24")

        def is_undone():
            rules = neutron.find("security_group_rule", remote_ip_prefix=subnet["cidr"])
            return not (rules or neutron.find("port", network_id=subnet["network_id"]))

        self.at_the_end(lambda: lab.eventually("the setup to be undone", is_undone, 150, 1))
        team = self.namespace("team", subnet=subnet["name"])
        first = self.pod("first", namespace=team.name, script=SERVE, container=PROBED)
        peer = self.pod("peer", "n2")
        first.warning("SubnetNotOffered")
        offer = {"namespaceSelector": {"matchLabels": {"team": team.name}}}
        offer["subnets"] = [subnet["name"]]
        grant = NetworkGrant(self, "team", **offer)
        self.assertIn("spec.freeGateway", grant.verdict("Refused"))
        grant.apply(**offer, freeGateway="Take")
        grant.verdict()
        self.assertEqual([], first.ports())

        kubectl("label", "namespace", team.name, f"team={team.name}")
        # kubelet's probe shows that the node has a route.
        self.assertIn(ip_address(first.ready().ip), ip_network(subnet["cidr"]))
        self.assert_tcp(first.netns, peer.ready().netns, peer.ip, first.ip)
        self.assertRegex(kubectl("get", "netgrant", grant.name), r"True +InForce +1 ")
        shown = lab.ask("show", "namespace", team.name)[1]["offers"]
        self.assertIn({"offer": "grants", "values": [grant.name]}, shown)

        grant.apply(**offer | {"subnets": ["misspelt"]})
        self.assertRegex(grant.verdict("Refused"), "last good version.*'misspelt'")
        checks = lab.ask("doctor", "cluster")[1]["checks"]
        self.assertEqual(["warn"], [each["result"] for each in checks if each["check"] == "grants"])
        self.restart("controller")
        second = self.pod("second", "n2", namespace=team.name).ready()

        grant.delete()
        self.await_withdrawal(team.name, f"{subnet['name']} (pod {first.name}, pod {second.name})")
        self.pod("third", namespace=team.name).warning("SubnetNotOffered")
        self.restart("controller")
        newcomer = self.pod("newcomer").ready()
        self.assert_tcp(second.netns, newcomer.netns, newcomer.ip, second.ip)
        self.assert_tcp(lab.netns("n2"), first.netns, first.ip)

    @thorough
    def test_a_group_admits_a_pod_to_a_vm_until_it_is_withdrawn_and_its_address_stays(self):
        clients = self.group("clients")
        database = self.group("db", remote_group_id=clients["id"])
        (subnet,) = neutron.find("subnet", name="pod-subnet")
        name = self.unique("db")
        self.addCleanup(vm.delete, name)
        _, netns = vm.start_without_guest(name, subnet["network_id"], "n2")
        (vm_port,) = lab.ports_named(name)
        neutron.call(
            "PUT", f"ports/{vm_port['id']}", {"port": {"security_groups": [database["id"]]}}
        )
        self.respond(netns)
        asked = {GROUPS: clients["name"], IP: "10.10.3.201"}
        pod, peer = self.pod("pod", namespace="default", annotations=asked), self.pod("peer", "n2")
        pod.warning("NotOffered")
        offer = {"securityGroups": [clients["name"]], "addresses": ["10.10.3.200/30"]}
        grant = NetworkGrant(self, "db", namespaces=["default"], **offer)
        self.await_answer(pod.ready().netns, lab.addresses(vm_port)[0])
        grant.delete()
        self.await_answer(pod.netns, lab.addresses(vm_port)[0], is_given=False)
        self.await_withdrawal("default", f"the address 10.10.3.201 (pod {pod.name})")
        self.assert_tcp(pod.netns, peer.ready().netns, peer.ip, "10.10.3.201")

    @with_octavia
    @thorough
    def test_a_service_keeps_its_floating_ip_and_a_pod_loses_its_own(self):
        (public,) = neutron.find("network", name="public")
        address = self.create("floatingip", floating_network_id=public["id"])["floating_ip_address"]
        outside, group = (
            lab.netns("outside"),
            self.group("open", port_range_min=7000, port_range_max=7000),
        )
        backend = self.pod("backend", labels={LABEL: "", "role": "web"})
        pod = self.pod("pod", annotations={FLOATING: "auto"})
        wanted = {"type": "LoadBalancer", "loadBalancerIP": address, "selector": {"role": "web"}}
        service = self.service("web", [port(80)], **wanted)
        service.warning("AddressUnavailable")
        pod.warning("NotOffered")
        for_pods = {"podFloatingIPs": True, "floatingSecurityGroups": [group["name"]]}
        grant = NetworkGrant(self, "public", **OURS, floatingIPs=[address], **for_pods)
        for each in (backend, pod):
            self.respond(each.ready().netns)
        own = pod.read()["metadata"]["annotations"][f"{FLOATING}-address"]
        self.await_answer(outside, own)
        self.await_answer(outside, address, 80)
        grant.delete()
        self.await_answer(outside, own, is_given=False)
        self.await_withdrawal(lab.NAMESPACE, f"the floating IP {address} (Service {service.name})")
        lab.await_rest()
        self.assertTrue(traffic.ask(outside, address, 80, seconds=5))

    @thorough
    def test_extra_interfaces_get_a_granted_subnet_mac_and_vlan(self):
        for node in layout.NODES:
            self.configure(f"daemon-{node}", "[ovs_networks]\nbridges =\nvlans =\n")
        storage = self.subnet("storage", "10.83.0.0/24")
        static = {"ipam": {"type": "static"}, "capabilities": {"ips": True}}
        define(self, "storage", on_neutron(subnet=storage["name"]))
        define(self, "v100", on_br1(vlan=100, **static))
        define(self, "v200", on_br1(vlan=200))
        group = self.group("storage", remote_ip_prefix=storage["cidr"])
        self.configure("controller", f"[extra_interfaces]\nsecurity_groups = {group['id']}\n")
        offer = {"extraSubnets": [storage["name"]], "macAddresses": ["02:00:00:83"]}
        offer |= {"addresses": ["10.83.0.8/30"], "bridges": [{"name": "br1", "vlans": [100]}]}
        grant = NetworkGrant(self, "extras", **OURS, **offer)
        grant.verdict()

        def start(number, node):
            on_storage = {"ips": [f"10.83.0.{number}"], "mac": f"02:00:00:83:00:0{number}"}
            on_bridge = {"name": "v100", "ips": [f"192.168.9.{number}/24"]}
            return self.pod(
                f"p{number}", node, **asking([{"name": "storage"} | on_storage, on_bridge])
            )

        def assert_connected():
            for net in ("10.83.0", "192.168.9"):
                self.assert_tcp(a.ready().netns, b.ready().netns, f"{net}.9", f"{net}.8")

        a, b, greedy = start(8, "n1"), start(9, "n2"), self.pod("greedy", **asking("v200"))
        assert_connected()
        self.assertIn("VLAN 200 is not on offer", greedy.warning("FailedCreatePodSandBox"))
        grant.delete()
        self.await_withdrawal(lab.NAMESPACE, f"the VLANs br1:100 (pod {a.name}, pod {b.name})")
        late = self.pod("late", **asking("v100"))
        self.assertIn("'br1' is not on offer", late.warning("FailedCreatePodSandBox"))
        assert_connected()

    def test_the_api_server_refuses_a_malformed_grant_and_any_tenant(self):
        grant = NetworkGrant(self, "good", **OURS, shares={"ports": 500, "floatingIPs": "50%"})
        grant.verdict()
        for spec, words in (
            ({}, "write namespaces, or a namespaceSelector"),
            ({"namespaceSelector": {"matchLabel": {"a": "b"}}}, "write matchLabels"),
            (OURS | {"bridges": [{"name": "br-int", "vlans": ["all"]}]}, "ports of VMs"),
            (OURS | {"bridges": [{"name": "br1", "vlans": [5000]}]}, "4095"),
            (OURS | {"shares": {"ports": "101%"}}, "spec.shares.ports"),
            (OURS | {"shares": {"ports": -1}}, "spec.shares.ports"),
        ):
            with self.assertRaisesRegex(shell.LabError, words):
                grant.apply("--validate=false", **spec)
        for account in ("k8s-neutron:k8s-neutron-controller", f"{lab.NAMESPACE}:default"):
            right = {"verb": "patch", "group": "k8s-neutron.io", "resource": "networkgrants"}
            question = {"user": f"system:serviceaccount:{account}", "resourceAttributes": right}
            path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            review = lab.create(path, {"spec": question})
            self.assertFalse(review["status"]["allowed"], json.dumps(review))

    @thorough
    def test_a_controller_without_the_kind_works_and_notices_when_it_comes(self):
        self.addCleanup(kubectl, "apply", "-f", MANIFEST)
        kubectl("delete", "-f", MANIFEST)
        self.restart("controller")
        peer = self.pod("peer", "n2").ready()
        checks = lab.ask("doctor", "cluster")[1]["checks"]
        found = {each["check"]: each["result"] for each in checks}
        self.assertEqual(("ok", "ok"), (found["rbac"], found["grants"]))
        pod = self.pod("pod", namespace="default", annotations={IP: "10.10.3.205"})
        pod.warning("NotOffered")
        kubectl("apply", "-f", MANIFEST)
        kubectl("wait", "--for=condition=Established", "crd/networkgrants.k8s-neutron.io")
        NetworkGrant(self, "late", namespaces=["default"], addresses=["10.10.3.205"])
        self.assert_tcp(pod.ready().netns, peer.netns, peer.ip, "10.10.3.205")
