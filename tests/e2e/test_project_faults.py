"""A tenant project that is full, disabled or deleted, and a member who edits and forges."""

from tests.e2e import lab, policy, traffic
from tests.e2e.case import thorough, with_octavia
from tests.e2e.pod import LABEL
from tests.e2e.tenants import PORT, RECORDS, Tenant, TenantTest
from tools.labctl import hosts, kube_api
from tools.labctl.rest import keystone, neutron

FRIEND = {LABEL: "", "role": "friend"}


def admitting_friends():
    peer = policy.namespaces() | policy.pods(role="friend")
    return policy.spec(policy.pods(), ingress=[policy.rule(peer)])


@thorough
class ProjectFaultsTest(TenantTest):
    def assert_others_go_on(self, other):
        """Pods start, are reached, and lose their ports, in both other projects."""
        friend = self.pod("short-lived", "n2", labels=FRIEND)
        server = self.pod("short-lived", namespace=other.name)
        self.await_answer(friend.ready().netns, self.serving(server).ip, server.name)
        for pod in (friend, server):
            pod.delete()
            lab.eventually("its port to go", lambda pod=pod: not pod.ports())

    def test_a_full_project_holds_up_only_its_own_namespaces(self):
        shop, bank = self.namespace_in(self.red), self.namespace_in(self.blue, "bank")
        shop.network()
        self.change("quota", self.red.id, port=0)
        waiting = self.pod("waiting", namespace=shop.name)
        self.assertIn(f"--ports N {self.red.name}", waiting.warning("PortQuotaExceeded"))
        self.assert_others_go_on(bank)
        self.change("quota", self.red.id, port=10)
        waiting.ready()

    def test_a_disabled_project_holds_up_only_its_own_even_after_a_restart(self):
        shop, bank = self.namespace_in(self.red), self.namespace_in(self.blue, "bank")
        web = self.serving(self.pod("web", namespace=shop.name, labels=FRIEND))
        own = self.serving(self.pod("own", "n2", labels=FRIEND))
        leaving = self.pod("leaving", "n2", labels=FRIEND).ready()
        stranger = self.pod("stranger").ready()
        for namespace in (shop.name, lab.NAMESPACE):
            policy.put(namespace, "guard", admitting_friends())
        for server in (web, own):
            self.await_silence(stranger.netns, server.ip)

        self.addCleanup(self.red.set_enabled, True)
        self.red.set_enabled(False)
        self.restart("controller")  # Until then, Neutron may still accept the old token.
        waiting = self.pod("waiting", namespace=shop.name, labels=FRIEND)
        self.assertIn("Keystone refuses", waiting.warning("ProjectUnavailable"))
        self.assert_others_go_on(bank)
        leaving.delete()
        lab.eventually("a peer's port to go", lambda: not leaving.ports())
        for client, server in ((own, web), (web, own)):
            self.assertTrue(traffic.ask(client.netns, server.ip, PORT, seconds=5))
            self.assertIsNone(traffic.ask(stranger.netns, server.ip, PORT))
        status, report = lab.ask("status")
        problems = {row["name"]: bool(row["problem"]) for row in report["projects"]}
        self.assertEqual((3, {self.red.name: True, self.blue.name: False}), (status, problems))

        self.red.set_enabled(True)
        self.await_answer(waiting.ready().netns, web.ip, web.name)

    def test_a_namespace_can_leave_a_deleted_project(self):
        doomed = Tenant("doomed")
        self.configure(
            "controller", f"[namespaces]\nprojects = *:{doomed.name}, *:{self.blue.name}\n"
        )
        shop, bank = self.namespace_in(doomed), self.namespace_in(self.blue, "bank")
        old = self.pod("old", namespace=shop.name).ready()
        network = shop.network()

        def purge():
            """What the administrator does with any deleted project's resources."""
            neutron.call("DELETE", f"networks/{network['id']}")
            for group in neutron.find("security_group", project_id=doomed.id):
                neutron.call("DELETE", f"security-groups/{group['id']}")
            doomed.delete()
            kube_api.call("PATCH", RECORDS, {"data": {f"project.v1.{doomed.id}": None}})

        self.at_the_end(purge)
        keystone.call("DELETE", f"projects/{doomed.id}")
        self.restart("controller")
        self.assert_others_go_on(bank)
        self.name_project(shop, self.blue.name)
        old.delete()
        lab.eventually(
            "the move", lambda: self.blue.id in [n["project_id"] for n in shop.networks()]
        )
        self.assertEqual(
            self.blue.id, self.pod("new", namespace=shop.name).ready().port()["project_id"]
        )
        self.assertEqual(
            [], neutron.find("port", network_id=network["id"], device_id=lab.router()["id"])
        )

    def test_forged_marks_give_a_member_nothing_in_another_namespace(self):
        red = self.red.neutron
        shop, victims = self.namespace_in(self.red), self.namespace("victims")
        thief = self.pod("thief", namespace=shop.name).ready()
        victim = self.serving(self.pod("victim", "n2", namespace=victims.name))
        guard = policy.put(victims.name, "guard", admitting_friends())
        self.await_silence(thief.netns, victim.ip)
        port, ours = victim.port(), shop.network()

        def mark(purpose, owner):
            return (
                f"{port['description'].partition(' purpose=')[0]} purpose={purpose} owner={owner}"
            )

        network = self.create("network", self.red.name, description=mark("namespace", victims.uid))
        spare = self.create("network", self.red.name, description=mark("namespace", "spare-0"))
        fields = {"ip_version": 4, "cidr": "198.51.100.0/24", "enable_dhcp": False}
        # Neutron refuses a subnet from outside the cluster's pool on the namespace's own network.
        second = self.create("network", self.red.name, description=ours["description"])
        subnet = red.create(
            "subnet", network_id=second["id"], description=ours["description"], **fields
        )
        twin = red.create(
            "port", network_id=ours["id"], description=port["description"], name=port["name"]
        )
        group = red.create("security_group", description=mark("policy", f"group/policy-{guard}"))
        red.create("security_group_rule", security_group_id=group["id"], direction="ingress")
        for kind, forged in (("network", network), ("port", twin), ("security_group", group)):
            lab.eventually(
                f"the forged {kind} to go", lambda k=kind, f=forged: not neutron.find(k, id=f["id"])
            )

        self.assertEqual(port["security_groups"], victim.port()["security_groups"])
        self.assertIsNone(traffic.ask(thief.netns, victim.ip, PORT))
        on_router = neutron.find("port", device_id=lab.router()["id"])
        routed = {fixed["subnet_id"] for raw in on_router for fixed in raw["fixed_ips"]}
        self.assertNotIn(subnet["id"], routed)
        self.assertNotIn("198.51.100", hosts.on("n1", "ip", "route"))
        self.assertNotEqual(spare["id"], self.namespace("next").network()["id"])
        red.delete_if_exists("network", second["id"])

    @with_octavia
    def test_a_members_edits_are_undone(self):
        red, shop = self.red.neutron, self.namespace_in(self.red)
        service = self.service("web", namespace=shop.name, selector={"role": "friend"})
        web = self.serving(self.pod("web", namespace=shop.name, labels=FRIEND))
        friend, stranger = self.pod("friend", "n2", labels=FRIEND), self.pod("stranger")
        policy.put(shop.name, "guard", admitting_friends())
        self.await_silence(stranger.ready().netns, web.ip)
        network, load_balancer = shop.network(), service.load_balancer()

        (group,) = red.search("security_group", name=f"k8s-neutron-policy-{shop.name}/guard")
        rule = red.create("security_group_rule", security_group_id=group["id"], direction="ingress")
        lab.eventually(
            "the rule to go", lambda: not red.search("security_group_rule", id=rule["id"])
        )
        self.await_silence(stranger.netns, web.ip)

        red.update("network", network["id"], description="mine")
        body = {"loadbalancer": {"description": "mine"}}
        self.red.octavia.send("PUT", f"loadbalancers/{load_balancer['id']}", body)
        self.assertEqual(network["id"], shop.network()["id"])
        self.assertEqual(load_balancer["id"], service.load_balancer()["id"])

        red.update("port", web.port()["id"], device_owner="")
        red.delete_if_exists("port", web.port()["id"])
        web.warning("PortRestored")
        self.await_answer(friend.ready().netns, service.ip, web.name, 80)
        self.assertIsNone(traffic.ask(stranger.netns, web.ip, PORT))
