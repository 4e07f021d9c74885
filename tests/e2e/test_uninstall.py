from functools import cached_property

from tests.e2e import lab, policy
from tests.e2e.case import ADDRESS_GROUPS, OURS, thorough
from tests.e2e.upheaval import UpheavalTest, changes, everything
from tools.labctl import hosts, layout, seed, vm
from tools.labctl.rest import neutron


class UninstallTest(UpheavalTest):
    def furnish(self):
        """Some of each kind. Returns their namespace, and an exposed Service."""
        self.allow_qos()
        # The file goes without a restart, since no controller can start after the uninstall.
        self.addCleanup(layout.on_disk("ctl", f"{layout.DROP_INS}/e2e.conf").unlink)
        lab.configure("controller", ADDRESS_GROUPS)
        home = self.namespace("shop")
        asks = {"kubernetes.io/egress-bandwidth": "1M"}
        self.pod("web", namespace=home.name, labels={"app": "web"}, annotations=asks).ready()
        exposed = self.service(
            "web", namespace=home.name, type="LoadBalancer", selector={"app": "web"}
        )
        policy.put(home.name, "web", policy.spec(policy.pods(), [policy.rule(policy.pods())]))
        exposed.external_ip()
        lab.eventually("the policy's set", lambda: neutron.find("address_group"))
        return home, exposed

    @thorough
    def test_it_removes_all_that_is_ours_and_nothing_else(self):
        home, exposed = self.furnish()
        guest = vm.ensure(self.unique("vm"), seed.POD_NETWORK, "n1")
        self.at_the_end(lambda: vm.delete(self.unique("vm")))
        foreign_mark = "k8s-neutron/1 cluster=another purpose=namespace owner=x"
        self.create("network", name="k8s-neutron-ns-shop", description=foreign_mark)
        lodger = self.create("port", name="lodger", network_id=home.network()["id"])

        for argv, host, words in (
            (("uninstall", "--yes"), "ctl", "Stop every k8s-neutron-controller"),
            (("uninstall", "--node", "--yes"), "n1", "Stop it first"),
            (("uninstall", "--yes", "--cluster-id", self.cluster_id), "ctl", "seems to live"),
        ):
            refused = lab.operate(*argv, host=host)
            self.assertEqual(1, refused.returncode)
            self.assertIn(words, refused.stderr)
        lab.await_rest()
        for name in OURS:
            lab.stop(name)
        before = everything()
        planned = lab.ask("uninstall")[1]["steps"]
        self.assertEqual([], changes(before, everything()))

        self.uninstall()
        staying = {step["name"] for step in planned if step["action"] == "leave"}
        gateway = "10.10.0.1, fd00:10::1"  # The VM's.
        pools = {"k8s-neutron-pods-v4", "k8s-neutron-pods-v6"}
        self.assertEqual({home.network()["name"], "k8s-neutron", gateway, *pools}, staying)
        self.assertEqual([], exposed.ingress())
        self.assertEqual(lodger["id"], lab.ports_named("lodger")[0]["id"])

        self.assert_nodes_have_only(guest)

        neutron.call("DELETE", f"ports/{lodger['id']}")
        vm.delete(self.unique("vm"))
        del before[guest["id"]]
        self.succeed("uninstall", "--yes", "--cluster-id", self.cluster_id)
        marked = {key for key, resource in before.items() if self.is_marked(resource)}
        others = {
            key: resource
            for key, resource in before.items()
            if not (self.is_marked(resource) or resource.get("network_id") in marked)
            and resource.get("device_id") not in marked
            and resource.get("device_owner") != "network:floatingip"
        }
        self.assertEqual([], changes(others, everything()))
        self.assertIn("nothing to do", self.succeed("uninstall", "--yes").stdout)

    def assert_nodes_have_only(self, guest):
        for node, rows in (("n1", {vm.tap_name(guest)}), ("n2", set())):
            ours = {
                name for name in lab.rows(node) | lab.devices(node) if name[:3] in ("tap", "k8s")
            }
            self.assertEqual(rows, ours - self.taps_of_vms(but=guest))
            self.assertEqual(set(), lab.records(node))
            self.assertNotIn("k8s-neutron", hosts.on(node, "nft", "list", "tables"))
            self.assertEqual([], list(layout.on_disk(node, "/etc/cni/net.d").iterdir()))
            programs = {path.name for path in layout.on_disk(node, "/opt/cni/bin").iterdir()}
            self.assertEqual(
                {"portmap"}, programs & {"portmap", "k8s-neutron-cni", "kuryr-cni", "ovs"}
            )

    @cached_property
    def cluster_id(self):
        return lab.get("namespaces/kube-system")["metadata"]["uid"]

    def is_marked(self, resource):
        return f" cluster={self.cluster_id} " in (resource.get("description") or "")

    def taps_of_vms(self, but):
        found = neutron.find("port", device_owner="compute:nova")
        return {vm.tap_name(port) for port in found if port["id"] != but["id"]}
