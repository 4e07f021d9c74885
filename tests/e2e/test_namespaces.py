import os
from ipaddress import ip_address, ip_network

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import hosts, layout, seed
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

# Each router interface is dearer than the last: 20 take four minutes on two cores.
MANY = int(os.environ.get("K8S_NEUTRON_MANY_NAMESPACES", 4))
IS_DISTRIBUTED = layout.PROFILE.has_distributed_routers
# A distributed router has an interface and a SNAT port for each subnet, and not for both together.
ROUTER_PORTS = (
    [("network:router_centralized_snat", "")] * 2
    + [("network:router_interface_distributed", "k8s-neutron-router")] * 2
    if IS_DISTRIBUTED
    else [("network:router_interface", "k8s-neutron-router")]
)


def ports_on(network_id):
    found = neutron.find("port", network_id=network_id)
    return sorted((port["device_owner"], port["name"]) for port in found)


def census():
    """All of the project's resources, and what OVN has made of them. Not warm ports."""
    project = seed.project_id(seed.PROJECT)
    kinds = "network subnet port router subnetpool security_group security_group_rule".split()
    found = {
        kind: {resource["id"] for resource in neutron.find(kind, project_id=project)}
        for kind in kinds
    }
    of_ovn = "Logical_Switch", "Logical_Switch_Port", "Logical_Router_Port", "NAT"
    for table in () if layout.PROFILE.agent_firewall else of_ovn:
        column = "_uuid" if table == "NAT" else "name"
        rows = hosts.on("ctl", "ovn-nbctl", "--bare", f"--columns={column}", "list", table)
        found[table] = set(rows.split())
    warm = {port["id"] for port in lab.warm_ports()}
    return {kind: ids - warm for kind, ids in found.items()}


class NamespacesTest(LabTest):
    def test_pods_reach_other_namespaces_the_outside_and_the_api_server(self):
        namespace = self.namespace("new")
        pods = [
            self.pod("new", "n1", namespace=namespace.name),
            self.pod("old", "n2"),
            self.pod("beside-vms", "n1", namespace="default"),
        ]
        ends = [(pod.ready().netns, pod.ips) for pod in pods]
        subnets = sorted(namespace.subnets(), key=lambda subnet: subnet["ip_version"])
        for ranges, (_, addresses) in zip(
            ([subnet["cidr"] for subnet in subnets], layout.POOLS, layout.POD_NETWORK_RANGES),
            ends,
            strict=True,
        ):
            for cidr, address in zip(ranges, addresses, strict=True):
                self.assertIn(ip_address(address), ip_network(cidr))
        self.assertEqual(3, len({pod.port()["network_id"] for pod in pods}))
        self.assertEqual([False, False], [subnet["enable_dhcp"] for subnet in subnets])
        cluster = lab.get("namespaces/kube-system")["metadata"]["uid"]
        mark = f"k8s-neutron/1 cluster={cluster} purpose=namespace owner={namespace.uid}"
        self.assertEqual(
            {mark}, {resource["description"] for resource in (namespace.network(), *subnets)}
        )

        gateway = lab.router()["external_gateway_info"]["external_fixed_ips"]
        (snat,) = (fixed_ip["ip_address"] for fixed_ip in gateway if "." in fixed_ip["ip_address"])
        outside = [address.partition("/")[0] for address in layout.OUTSIDE_ADDRESSES]
        for source, (v4, v6) in ends:
            for target, addresses in (end for end in ends if end[0] != source):
                for sender, address in zip((v4, v6), addresses, strict=True):
                    self.assert_tcp(source, target, address, sender)
            for sender, address in zip((snat, v6), outside, strict=True):
                self.assert_tcp(source, lab.netns("outside"), address, sender)
        for pod in pods:
            ask = ("curl", "-sS", "-m", "20", "--cacert", layout.PKI / "ca.crt")
            inside = ("nsenter", f"--net={pod.netns}")
            self.assertEqual("ok", hosts.on(pod.node, *inside, *ask, f"{layout.API_SERVER}/readyz"))

    @thorough
    def test_a_namespace_that_outgrows_its_subnets_gets_more(self):
        # One pod fits into a /30, and two into a /126. A SNAT port takes one of those places.
        lengths, count, versions = {4: 30, 6: 126}, 3, [4, 4, 4, 6, 6]
        if IS_DISTRIBUTED:
            lengths, count, versions = {4: 29, 6: 126}, 2, [4, 6, 6]
        for pool in neutron.find("subnetpool"):
            self.change("subnetpool", pool["id"], default_prefixlen=lengths[pool["ip_version"]])
        namespace = self.namespace("small")
        pods = [self.pod(f"p{n}", f"n{n % 2 + 1}", namespace=namespace.name) for n in range(count)]
        ends = [(pod.ready().netns, pod.ips) for pod in pods]
        self.assertEqual(versions, sorted(subnet["ip_version"] for subnet in namespace.subnets()))
        for (source, senders), (target, addresses) in zip(ends, ends[1:] + ends[:1], strict=True):
            for sender, address in zip(senders, addresses, strict=True):
                self.assert_tcp(source, target, address, sender)

    @thorough
    def test_a_namesake_gets_a_new_network_while_a_strangers_port_holds_the_old(self):
        peer, first = self.pod("peer", "n2"), self.namespace("again")
        self.pod("pod", namespace=first.name).ready()
        old = first.network()["id"]
        stranger = self.create("port", "demo", network_id=old)
        first.delete()
        second = self.namespace("again")
        pod = self.pod("pod", namespace=second.name).ready()
        self.assertNotEqual(old, pod.port()["network_id"])

        self.assertIn(stranger["id"], first.warning("NetworkInUse"))
        lab.eventually("the pod's port to go", lambda: len(ports_on(old)) <= len(ROUTER_PORTS) + 1)
        self.assertEqual([("", stranger["name"]), *ROUTER_PORTS], ports_on(old))
        neutron.call("DELETE", f"ports/{stranger['id']}")
        lab.eventually("the old network to go", lambda: not first.networks())
        for address in peer.ready().ips:
            self.assert_reaches(pod, address)

    @thorough
    def test_many_namespaces_answer_their_first_packets_and_leave_the_cloud_as_it_was(self):
        peer = self.pod("peer", "n2").ready()
        lab.await_rest()
        before = census()
        script = " && ".join(f"ping -c 1 -W 20 {address}" for address in peer.ips)
        names = [self.namespace(f"many-{number}").name for number in range(MANY)]
        once = {"script": script, "restartPolicy": "Never"}
        for number, name in enumerate(names):
            self.pod("first", f"n{number % 2 + 1}", namespace=name, **once)

        def phases():
            listed = lab.get("pods", fieldSelector=f"metadata.name={self.unique('first')}")["items"]
            now = [item["status"]["phase"] for item in listed]
            return set(now) <= {"Succeeded", "Failed"} and now

        self.assertEqual(["Succeeded"] * MANY, lab.eventually("the pods to end", phases, 600, 3))
        self.assertEqual(MANY, len(census()["network"] - before["network"]))
        kubectl("delete", "namespace", "--wait=false", *names)
        lab.eventually("the cloud to be as it was", lambda: census() == before, 300, 3)

    @thorough
    def test_a_network_is_finished_although_neutron_and_the_controller_die_attaching_it(self):
        pod = self.pod("pod", namespace=self.namespace("crash").name)
        halfway = {"name": "k8s-neutron-router-pending", "device_id": lab.router()["id"]}
        lab.eventually("the attachment", lambda: neutron.find("port", fields="id", **halfway))
        for name in ("neutron", "controller"):
            self.stop(name, "kill")
        for name in ("neutron", "controller"):
            lab.start(name)
        for address in layout.OUTSIDE_ADDRESSES:
            self.assert_reaches(pod.ready(), address.partition("/")[0])
        ports = ports_on(pod.port()["network_id"])
        self.assertEqual(ROUTER_PORTS, [port for port in ports if port[0] != "compute:k8s-neutron"])
