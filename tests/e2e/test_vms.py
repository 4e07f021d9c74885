"""Peer groups, policies that name VMs' groups, and Services of VMs."""

import contextlib
from functools import partial

from tests import manual
from tests.e2e import lab, policy, traffic, vms
from tests.e2e.case import LabTest, thorough, with_octavia
from tests.e2e.grant import NetworkGrant
from tests.e2e.namespace import Namespace
from tests.e2e.pod import IDLE, LABEL, Pod, manifest
from tests.e2e.service import DUAL, SLICES, port
from tests.e2e.tenants import TenantTest
from tests.e2e.vms import (
    BACKEND_GROUP,
    BACKEND_TAG,
    FROM_GROUPS,
    PEER_GROUP,
    PORT,
    TO_GROUPS,
    fetch,
)
from tools.labctl import hosts, kube_api, layout, seed, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

GUEST, PAGE = "e2e-db", "database-vm.md"
SERVE = f"mkdir -p /w; hostname >/w/index.html; httpd -p {PORT} -h /w; {IDLE}"
CONTROLLER = "system:serviceaccount:k8s-neutron:k8s-neutron-controller"
ISOLATED = policy.spec(policy.pods(), ingress=[], egress=[])

in_guest = partial(lab.command, "exec", GUEST)


def isolate(namespace, annotations):
    """Returns the UID of a policy that allows only what its annotations do."""
    uid = policy.put(namespace, "vms", ISOLATED)
    entries = (f"{key}={value}" for key, value in annotations.items())
    kubectl("annotate", "--overwrite", "-n", namespace, "networkpolicy", "vms", *entries)
    return uid


@thorough
class GuestPeerTest(LabTest):
    """The guest has only the group db, which admits nothing at first."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.addClassCleanup(lab.command, "vm", GUEST, "--delete")
        cls.ip = lab.command("vm", GUEST, "--network", seed.POD_NETWORK, "--node", "n1")
        (cls.port,) = lab.ports_named(GUEST)
        in_guest("sh", "-c", f"mkdir /w; echo {GUEST} >/w/index.html; httpd -p {PORT} -h /w")

    def setUp(self):
        super().setUp()
        self.change("quota", self.project, security_group=50)
        self.db = neutron.create("security_group", name="db", project_id=self.project)
        self.addCleanup(self.delete_db)
        vms.set_groups(self.port, self.db)

    def delete_db(self):
        vms.set_groups(self.port)
        vms.set_tags(self.port)

        def is_deleted():
            # Neutron refuses while the controller is deleting a group whose rule names this one.
            with contextlib.suppress(shell.LabError):
                neutron.call("DELETE", f"security-groups/{self.db['id']}")
            return not neutron.find("security_group", id=self.db["id"])

        lab.eventually("the group db to go", is_deleted)

    def await_page(self, run, address, name=GUEST):
        lab.eventually(f"{name} at {address}", lambda: fetch(run, address) == name)

    def await_silence(self, run, address):
        lab.eventually(
            f"silence at {address}", lambda: not (fetch(run, address) or fetch(run, address))
        )

    def test_the_task_page_as_it_is_written(self):
        def follow(words):
            env = hosts.service_environment() | layout.environment()
            shell.run("sh", "-ec", manual.example(PAGE, "sh", words), env=env, timeout=200)

        def apply(page, words):
            kubectl("apply", "-f", "-", stdin=manual.example(page, "yaml", words))

        self._namespaces.add("shop")
        Namespace("shop")
        more = {"namespace": "shop", "dnsPolicy": "ClusterFirst"}
        client, other = (
            Pod.create(manifest(name, "n2", labels={LABEL: "", "run": name}, **more))
            for name in ("client", "other")
        )
        client.ready()
        follow("annotate")
        vms.peer_group_id("shop", "db-clients")
        follow("rule create")
        self.addCleanup(kubectl, "delete", "--ignore-not-found", "networkgrant", "shop-db")
        apply(PAGE, "kind: NetworkGrant")
        apply(PAGE, "kind: Service")
        self.await_page(client.run, "db")
        self.assertIsNone(fetch(other.ready().run, "db"))

        apply("policies.md", "name: allow-dns")
        self.await_silence(client.run, "db")
        apply(PAGE, "kind: NetworkPolicy")
        self.await_page(client.run, "db")
        follow("nc -w")
        traced = lab.operate("trace", "pod/shop/client", f"{self.ip}:{PORT}")
        self.assertIn(
            f"{TO_GROUPS} of policy/shop/client-to-db allows", traced.stdout + traced.stderr
        )

    def test_the_guest_admits_the_pods_of_one_namespaces_peer_group(self):
        self.configure("controller", lab.QUICK_RESYNCS)
        shop, rival = self.namespace("shop"), self.namespace("rival")
        joining = {"annotations": {PEER_GROUP: "clients"}}
        member = self.pod("member", "n2", namespace=shop.name, **joining)
        outsiders = [
            self.pod("plain", namespace=shop.name),
            self.pod("same-name", namespace=rival.name, **joining),
        ]
        group_id = vms.peer_group_id(shop.name, "clients")
        vms.admit(self.db, remote_group_id=group_id)
        (group,) = neutron.find("security_group", id=group_id)
        for address in lab.addresses(self.port):
            self.await_page(member.ready().run, address)
        self.assertEqual(
            (True, []),
            (group["stateful"], neutron.find("security_group_rule", security_group_id=group_id)),
        )
        self.assertEqual([None, None], [fetch(pod.ready().run, self.ip) for pod in outsiders])

        def warm_ids():
            ports = lab.warm_ports(security_groups=group_id, status="ACTIVE")
            return {each["id"] for each in ports if each["id"][:11] in lab.parked("n2")}

        warm = lab.eventually("a warm port in the group", warm_ids)
        late = self.pod("late", "n2", namespace=shop.name, **joining).ready()
        self.assertIn(late.interface()["port"], warm)
        self.await_page(late.run, self.ip)

        anywhere = policy.rule(policy.block(f"{self.ip}/32"))
        policy.put(shop.name, "isolated", policy.spec(policy.pods(), [], [anywhere]))
        self.await_silence(member.run, lab.addresses(self.port)[1])
        kubectl("annotate", "-n", shop.name, "pod", late.name, f"{PEER_GROUP}-")
        self.await_silence(late.run, self.ip)
        self.assertIn(group_id, member.port()["security_groups"])
        self.await_page(member.run, self.ip)

        shop.delete()
        lab.eventually("the end of its network", lambda: not shop.networks())
        self.assertNotIn(group_id, lab.operate("gc").stdout)
        Namespace(shop.name)
        self.assertEqual(group_id, vms.peer_group_id(shop.name, "clients"))
        self.await_page(self.pod("again", namespace=shop.name, **joining).ready().run, self.ip)

    def test_a_policy_follows_the_members_of_a_group_while_that_is_offered(self):
        vms.admit(self.db)
        shop = self.namespace("shop")
        stranger, _ = vms.start_without_guest(self, "e2e-stranger", seed.POD_NETWORK)
        strangers_ip = lab.addresses(stranger)[0]
        uid = isolate(shop.name, {FROM_GROUPS: f"db:{PORT}", TO_GROUPS: f"db:{PORT}"})
        web = self.pod("web", "n2", namespace=shop.name, script=SERVE).ready()
        self.assertIn("not on offer", lab.warning(uid, "NotOffered"))
        self.assertEqual((None, None), (fetch(in_guest, web.ip), fetch(web.run, self.ip)))

        grant = NetworkGrant(self, "db", namespaces=[shop.name], securityGroups=["db"])
        for ours, theirs in zip(web.ips, lab.addresses(self.port), strict=True):
            self.await_page(in_guest, ours, web.name)
            self.await_page(web.run, theirs)
        self.assertIn(" 100% packet loss", in_guest("sh", "-c", f"ping -c 2 -W 1 {web.ip}; true"))
        self.assertIsNone(traffic.ask(web.netns, strangers_ip, PORT, seconds=2))

        vms.set_groups(stranger, self.db)
        lab.eventually("the new member", lambda: traffic.ask(web.netns, strangers_ip, PORT))
        vms.set_groups(self.port, *neutron.find("security_group", name=seed.VM_GROUP))
        self.await_silence(in_guest, web.ip)
        grant.delete()
        lab.eventually(
            "the withdrawal", lambda: not traffic.ask(web.netns, strangers_ip, PORT, seconds=2)
        )

    @with_octavia
    def test_a_service_follows_its_vms_and_moves_to_pods(self):
        vms.admit(self.db)
        shop = self.namespace("shop")
        second, _ = vms.start_without_guest(self, "e2e-second", seed.POD_NETWORK)
        client = self.pod("client", "n2", namespace=shop.name)
        more = {"namespace": shop.name, "annotations": {BACKEND_GROUP: "db"}, **DUAL}
        service = self.service("db", [port(PORT, PORT)], **more)
        self.assertIn("not on offer", lab.warning(service.uid, "NotOffered"))
        NetworkGrant(self, "db", namespaces=[shop.name], securityGroups=["db"])
        for address in service.ips:
            self.await_page(client.ready().run, address)

        vms.set_tags(second, "replica")
        service.change({BACKEND_GROUP: None, BACKEND_TAG: "replica"})
        vms.await_endpoints(service)  # The tagged port is in no offered group.
        vms.set_groups(second, self.db)
        vms.await_endpoints(service, *lab.addresses(second))
        lab.eventually("the replica", lambda: traffic.ask(client.netns, service.ip, PORT))

        service.change({BACKEND_GROUP: "db", BACKEND_TAG: None})
        vms.await_endpoints(service, *lab.addresses(self.port), *lab.addresses(second))
        neutron.call("PUT", f"ports/{second['id']}", {"port": {"admin_state_up": False}})
        vms.await_endpoints(service, *lab.addresses(self.port))
        lab.eventually(
            "the load balancer's member", lambda: (self.ip, PORT) in service.members("TCP", PORT)
        )
        slices = lab.get(SLICES.format(shop.name))["items"]
        self.restart("controller")

        labels = {LABEL: "", "app": "db"}
        pod = self.pod("db", namespace=shop.name, script=SERVE, labels=labels).ready()
        self.assertEqual(slices, lab.get(SLICES.format(shop.name))["items"])
        service.change(selector={"app": "db"})
        self.await_page(client.run, service.ip, pod.name)
        self.await_page(client.run, service.ip)
        service.change({BACKEND_GROUP: None})
        vms.await_endpoints(service)
        self.await_page(in_guest, service.ip, pod.name)

    def test_the_controller_can_write_only_its_own_slices(self):
        def attempt(method, path, body=None):
            return kube_api.call(method, path, body, user=CONTROLLER, dryRun="All")

        def manifest_for(service, manager):
            labels = {"kubernetes.io/service-name": service}
            labels["endpointslice.kubernetes.io/managed-by"] = manager
            return {"metadata": {"name": "x", "labels": labels}, "addressType": "IPv4"}

        slices = SLICES.format("default")
        self.assertTrue(attempt("POST", slices, manifest_for("db", "k8s-neutron.io")))
        relabel = {
            "metadata": {"labels": manifest_for("db", "k8s-neutron.io")["metadata"]["labels"]}
        }
        for request in (
            ("POST", slices, manifest_for("db", "someone")),
            ("POST", slices, manifest_for("kubernetes", "k8s-neutron.io")),
            ("PATCH", f"{slices}/kubernetes", relabel),
            ("DELETE", f"{slices}/kubernetes"),
        ):
            with self.assertRaisesRegex(shell.LabError, "k8s-neutron-endpoint-slices"):
                attempt(*request)


@thorough
class ProjectPeerTest(TenantTest):
    def share(self, group, project):
        fields = {"object_type": "security_group", "action": "access_as_shared"}
        body = {"rbac_policy": {"object_id": group["id"], "target_tenant": project, **fields}}
        path = f"rbac-policies/{neutron.call('POST', 'rbac-policies', body)['rbac_policy']['id']}"
        self.at_the_end(lambda: neutron.call("DELETE", path))

    def vm_beside(self, namespace):
        """Returns the port, network namespace and only group of a VM in the project red."""
        self.share(*neutron.find("security_group", name=seed.VM_GROUP), self.red.id)
        group = self.red.neutron.create("security_group", name="theirs")
        self.addCleanup(self.red.neutron.delete_if_exists, "security_group", group["id"])
        vm_port, netns = vms.start_without_guest(self, "e2e-red", namespace.network()["id"])
        vms.set_groups(vm_port, group)
        return vm_port, netns, group

    def test_a_teams_pods_name_its_own_vms_and_those_that_the_operator_offers(self):
        shop = self.namespace_in(self.red)
        client = self.pod(
            "client", namespace=shop.name, annotations={PEER_GROUP: "clients"}
        ).ready()
        own_port, _, own_group = self.vm_beside(shop)
        vms.admit(own_group, remote_group_id=vms.peer_group_id(shop.name, "clients"))
        offered = self.create("security_group", name="offered")
        vms.admit(offered)
        operators, _ = vms.start_without_guest(self, "e2e-operators", seed.POD_NETWORK)
        vms.set_groups(operators, offered)
        for tagged in (own_port, operators):
            vms.set_tags(tagged, "db")
        own_ip, operators_ip = lab.addresses(own_port)[0], lab.addresses(operators)[0]

        more = {"namespace": shop.name, "annotations": {BACKEND_TAG: "db"}}
        service = self.service("db", [port(PORT, PORT)], **more)
        vms.await_endpoints(service, own_ip)
        isolate(shop.name, {TO_GROUPS: f"theirs:{PORT}, offered"})
        self.await_silence(client.netns, operators_ip, PORT)
        self.await_answer(client.netns, service.ip, "e2e-red", PORT)
        NetworkGrant(self, "offered", namespaces=[shop.name], securityGroups=["offered"])
        self.await_answer(client.netns, operators_ip, "e2e-operators", PORT)
        vms.await_endpoints(service, own_ip, operators_ip)

    def test_a_shared_peer_group_serves_another_projects_vm_and_outlives_its_namespace(self):
        theirs, shop = self.namespace_in(self.red), self.namespace_in(self.blue, "bank")
        self.pod("first", namespace=theirs.name).ready()
        vm_port, _, vm_group = self.vm_beside(theirs)
        client = self.pod(
            "client", namespace=shop.name, annotations={PEER_GROUP: "clients"}
        ).ready()
        group_id, address = vms.peer_group_id(shop.name, "clients"), lab.addresses(vm_port)[0]
        self.assertIsNone(traffic.ask(client.netns, address, PORT, seconds=2))

        fields = {"object_type": "security_group", "action": "access_as_shared"}
        body = {"rbac_policy": {"object_id": group_id, "target_tenant": self.red.id, **fields}}
        share = self.blue.neutron.transport.neutron("POST", "rbac-policies", body)["rbac_policy"]
        unshare = partial(self.blue.neutron.delete_if_exists, "rbac_policy", share["id"])
        self.addCleanup(unshare)
        rule = {"security_group_id": vm_group["id"], "direction": "ingress"}
        self.red.neutron.create("security_group_rule", remote_group_id=group_id, **rule)
        self.await_answer(client.netns, address, "e2e-red", PORT)

        shop.delete()
        lab.eventually("the end of its network", lambda: not shop.networks())
        self.assertNotIn(group_id, lab.operate("gc").stdout)
        self.assertTrue(neutron.find("security_group_rule", remote_group_id=group_id))
        unshare()
        lab.eventually("its deletion", lambda: not neutron.find("security_group", id=group_id))
