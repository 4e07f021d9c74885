"""What only Neutron's OVS agent and L3 agent show."""

import contextlib

from tests.e2e import lab, policy, traffic
from tests.e2e.case import LabTest, only_if
from tests.e2e.pod import LABEL, PROBED, SERVE
from tests.e2e.policy import pods, spec
from tests.e2e.service import DUAL, port
from tools.labctl import agents, hosts, kube_api, layout, shell
from tools.labctl.rest import neutron

FIREWALL = layout.PROFILE.agent_firewall
IS_HYBRID = FIREWALL == "iptables_hybrid"
IS_DISTRIBUTED = layout.PROFILE.has_distributed_routers
OUTSIDE = [address.partition("/")[0] for address in layout.OUTSIDE_ADDRESSES]
ROUTER_SECONDS = 400  # A distributed router's interfaces are Neutron's slowest work.


class AgentTest(LabTest):
    def assert_answers(self, name, source, address, number=7000):
        def is_so():
            return (answer := traffic.ask(source, address, number)) and answer.name == name

        lab.eventually(f"{name} to answer at {address}", is_so, 180)

    def respond(self, netns, name):
        self.addCleanup(traffic.Responder(netns, name, [7000]).close)


@only_if(FIREWALL)
class PlugTest(AgentTest):
    def test_a_pod_and_its_node_are_plugged_again_when_ovs_loses_their_rows(self):
        peer, pod = self.pod("peer", "n1"), self.pod("pod", "n2", script=SERVE, container=PROBED)
        self.respond(pod.ready().netns, "pod")
        kinds = pod.interface()["kind"], pod.interface()["liveness"]
        self.assertEqual(("hybrid" if IS_HYBRID else "ovs", "active"), kinds)
        sandbox, rows = pod.sandbox(), {lab.row_of(pod.port()), lab.row_of(lab.node_port("n2"))}
        for row in rows:
            hosts.on("n2", "ovs-vsctl", "del-port", row)
        lab.eventually("the rows", lambda: rows <= lab.rows("n2"))
        for source in (peer.ready().netns, lab.netns("n2")):
            for address in pod.ips:
                self.assert_answers("pod", source, address)
        self.assertEqual(sandbox, pod.sandbox())

    def test_the_node_keeps_its_port_while_its_config_map_is_missing(self):
        index = "cat", "/sys/class/net/k8s-neutron0/ifindex"
        before, path = hosts.on("n2", *index), "namespaces/k8s-neutron/configmaps"
        self.stop("controller")
        kube_api.call("DELETE", f"{path}/k8s-neutron-node-n2")
        self.restart("daemon-n2")
        lab.start("controller")
        self.pod("pod", "n2", script=SERVE, container=PROBED).ready()
        self.assertEqual(before, hosts.on("n2", *index))


@only_if(FIREWALL)
class NoFirewallTest(AgentTest):
    def set_filtering(self, is_on):
        if IS_HYBRID:  # This sysctl belongs to the node's namespace.
            hosts.on("n2", "sysctl", "-w", f"net.bridge.bridge-nf-call-iptables={is_on:d}")
        else:
            agents.configure("n2", FIREWALL if is_on else None)
            lab.restart("openvswitch-agent-n2")

    def verdict(self):
        checks = lab.ask("doctor", host="n2")[1]["checks"]
        (result,) = (check["result"] for check in checks if check["check"] == "firewall")
        return result

    def test_an_isolated_pod_starts_only_once_the_agent_filters(self):
        policy.put(lab.NAMESPACE, "closed", spec(pods(app="closed"), ingress=[]))
        repair = self.enterContext(contextlib.ExitStack())
        repair.callback(self.set_filtering, True)
        self.set_filtering(False)
        closed = self.pod("closed", "n2", labels={LABEL: "", "app": "closed"})
        peer = self.pod("open", "n2").ready()
        fix = "bridge-nf-call-iptables to 1" if IS_HYBRID else "firewall_driver = openvswitch"
        lab.eventually(
            "the refusal", lambda: fix in closed.warnings().get("FailedCreatePodSandBox", ""), 240
        )
        self.assertEqual("Pending", closed.read()["status"]["phase"])
        self.assertEqual("fail", self.verdict())  # The agent has dropped its old flows by now.

        repair.close()
        self.respond(closed.ready().netns, "closed")
        self.assert_answers("closed", lab.netns("n2"), closed.ip)
        self.assert_reaches(closed, peer.ip)
        for stranger in (peer.netns, lab.netns("n1")):
            self.assertIsNone(traffic.ask(stranger, closed.ip, 7000, seconds=2))


@only_if(IS_HYBRID)
class BesideKubeProxyTest(AgentTest):
    def test_cluster_ips_work_and_kube_proxy_translates_nothing_on_a_ports_linux_bridge(self):
        """The host "outside" really has the Service's external IP."""
        backend, client = self.pod("backend", "n1"), self.pod("client", "n2", labels={LABEL: "c"})
        external = layout.OFFERED_EXTERNAL_IP
        hosts.on("outside", "ip", "address", "add", external, "dev", "lo")
        self.addCleanup(hosts.on, "outside", "ip", "address", "del", f"{external}/32", "dev", "lo")
        self.respond(backend.ready().netns, "backend")
        self.respond(lab.netns("outside"), "outside")
        wanted = {"selector": {LABEL: ""}, "externalIPs": [external], **DUAL}
        for address in self.service("web", [port(7000)], **wanted).ips:
            self.assert_answers("backend", client.ready().netns, address)
            self.assert_answers("backend", lab.netns("n2"), address)
        self.assert_answers("backend", client.netns, external)
        self.assertIn(external, hosts.on("n2", "nft", "list", "table", "ip", "kube-proxy"))

        self.stop("daemon-n2")
        shell.run("nsenter", f"--net={client.netns}", "nft", "flush", "ruleset")
        self.assert_answers("outside", client.netns, external)

        # Without the chain, the same connection fails, which shows that the test can.
        hosts.on("n2", "nft", "flush", "chain", "inet", "k8s-neutron", "bridged")
        answer = traffic.ask(client.netns, external, 7000, seconds=5)
        self.assertNotEqual("outside", answer and answer.name)


@only_if(IS_DISTRIBUTED)
class DistributedRouterTest(AgentTest):
    def owners_and_families(self, network_id):
        """Of the router's ports. The SNAT ports belong to no project."""
        return sorted(
            (found["device_owner"], [":" in address for address in lab.addresses(found)])
            for found in neutron.find("port", network_id=network_id)
            if found["device_owner"].startswith("network:")
        )

    def assert_routed(self, pod, network_id):
        owners = ("network:router_centralized_snat", "network:router_interface_distributed")
        wanted = [(owner, [is_v6]) for owner in owners for is_v6 in (False, True)]
        self.await_router("four ports", lambda: self.owners_and_families(network_id) == wanted)
        for address in OUTSIDE:
            self.assert_answers("outside", pod.ready().netns, address)
        for address in self.peer.ips:
            self.assert_answers("peer", pod.netns, address)

    def await_router(self, what, look):
        lab.eventually(what, look, ROUTER_SECONDS, 3)

    def test_both_families_get_out_an_old_interface_is_split_and_a_deletion_leaves_nothing(self):
        self.respond(lab.netns("outside"), "outside")
        namespace, self.peer = self.namespace("dual"), self.pod("peer", "n1")
        pod = self.pod("pod", "n2", namespace=namespace.name)  # SNAT is on n1.
        network_id, router = namespace.network()["id"], f"routers/{lab.router()['id']}"
        self.respond(self.peer.ready().netns, "peer")
        self.assert_routed(pod, network_id)

        self.stop("controller")
        first, second = neutron.find("port", network_id=network_id, name="k8s-neutron-router")
        for interface in (first, second):
            neutron.call("PUT", f"{router}/remove_router_interface", {"port_id": interface["id"]})
        same = {key: first[key] for key in ("name", "description", "network_id", "project_id")}
        both = neutron.create("port", fixed_ips=first["fixed_ips"] + second["fixed_ips"], **same)
        neutron.call("PUT", f"{router}/add_router_interface", {"port_id": both["id"]})
        self.assertEqual(2, len(self.owners_and_families(network_id)))
        lab.start("controller")
        self.assert_routed(pod, network_id)

        namespace.delete()
        self.await_router("the network to go", lambda: not neutron.find("network", id=network_id))
