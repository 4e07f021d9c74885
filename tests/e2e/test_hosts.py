"""The controller finds Neutron's name for a node, with no right to list the agents."""

import time

from k8s_neutron.cli.connections import Connections
from k8s_neutron.cloud.neutron.host_search import bound_hosts
from k8s_neutron.config import loader
from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import hosts, kube_api, layout
from tools.labctl.rest import neutron


def sbctl(*argv):
    return hosts.on("ctl", "ovn-sbctl", f"--db={layout.OVN_SB}", *argv).strip()


class HostSearchTest(LabTest):
    def add_chassis(self, host, number):
        """A host that OVN knows, and that no machine stands behind."""

        def delete():
            sbctl("chassis-del", host)
            lab.eventually("the agent's end", lambda: not is_alive())
            for agent in neutron.find("agent", host=host):
                neutron.call("DELETE", f"agents/{agent['id']}")

        def is_alive():
            return any(agent["alive"] for agent in neutron.find("agent", host=host))

        sbctl("chassis-add", host, "geneve", f"172.31.0.{number}")
        self.addCleanup(delete)  # The nodes' tunnels to it must go before the check for leaks.
        sbctl("set", "Chassis", host, f"hostname={host}")
        row = f"name={host}", f"chassis={sbctl('get', 'Chassis', host, '_uuid')}"
        heartbeat = f"nb_cfg={2**31}", f"nb_cfg_timestamp={int(time.time() * 1000)}"
        sbctl("create", "Chassis_Private", *row, *heartbeat)
        lab.eventually(f"an agent on {host}", is_alive)

    def add_vm_port(self, network, host):
        port = self.create("port", "demo", network_id=network, **{"binding:host_id": host})["id"]
        sbctl("--timeout=60", "wait-until", "Port_Binding", port)
        sbctl("lsp-bind", port, host)
        lab.eventually("the VM's port", lambda: neutron.find("port", id=port, status="ACTIVE"))

    def add_node(self, name):
        self.addCleanup(kube_api.call, "DELETE", f"nodes/{name}")
        return lab.create("nodes", {"metadata": {"name": name}})["metadata"]["uid"]

    def binding(self, node):
        ports = lab.ports_named(f"k8s-neutron-node-{node}")
        return [(port["binding:host_id"], port["binding:vif_type"]) for port in ports]

    def test_the_routers_gateway_names_a_host_in_a_cloud_without_vms(self):
        connections = Connections(loader.load(loader.find_files((), ())))
        gateways = connections.neutron.first_page("port", device_owner="network:router_gateway")
        self.assertTrue(bound_hosts(gateways).intersection(layout.NODES), gateways)

    @thorough
    def test_a_node_gets_the_only_host_that_differs_by_a_domain(self):
        lone, twin, short = map(self.unique, ("lone", "twin", "short"))
        names = f"{lone}.a.test", f"{twin}.a.test", f"{twin}.b.test", short
        for number, host in enumerate(names, start=201):
            self.add_chassis(host, number)
        # Another project's VMs tell the cloud's domains, but not the host of lone.
        network = self.create("network", "demo")["id"]
        for host in names[1:3]:
            self.add_vm_port(network, host)
        self.restart("controller")  # It may have a recent sample of the cloud's hosts.

        uids = {name: self.add_node(name) for name in (lone, twin, f"{short}.c.test", "n2.a.test")}
        for node, host in ((lone, names[0]), (f"{short}.c.test", short)):
            wanted = [(host, "ovs")]
            lab.eventually(f"{node} on {host}", lambda n=node, w=wanted: self.binding(n) == w, 30)
        self.assertIn(f"{twin}.a.test, {twin}.b.test", lab.warning(uids[twin], "AmbiguousHost"))
        self.assertIn("the Node n2", lab.warning(uids["n2.a.test"], "AmbiguousHost"))
        for node in (twin, "n2.a.test"):
            self.assertEqual([(node, "binding_failed")], self.binding(node))

        pod = self.pod("pod", lone)
        self.addCleanup(pod.delete, "--force", "--grace-period=0")
        pod.interface()
        self.assertEqual(names[0], pod.port()["binding:host_id"])
        stored = lab.get(f"namespaces/k8s-neutron/configmaps/k8s-neutron-node-{lone}")["data"]
        self.assertEqual(names[0], stored["host.v1"])
