"""Namespaces in Keystone projects of their own."""

import tempfile
from pathlib import Path

from tests.e2e import extras, lab, policy, traffic
from tests.e2e.case import ADDRESS_GROUPS, thorough, with_octavia
from tests.e2e.grant import NetworkGrant
from tests.e2e.pod import LABEL, PROBED, SERVE
from tests.e2e.tenants import PORT, Tenant, TenantTest
from tools.labctl import layout, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import keystone, neutron

EGRESS_IP = "k8s-neutron.io/egress-ip"
WEB = {LABEL: "", "app": "web"}


class ProjectsTest(TenantTest):
    def assert_policies_hold_across_projects(self):
        shop, bank = self.namespace_in(self.red), self.namespace_in(self.blue, "bank")
        web = self.pod("web", namespace=shop.name, script=SERVE, container=PROBED, labels=WEB)
        teller, own = self.pod("teller", "n2", namespace=bank.name), self.pod("own", "n2")
        for pod in (web, teller, own):
            self.serving(pod)
        for client, server in ((teller, web), (own, web), (web, own)):
            for theirs, ours in zip(server.ips, client.ips, strict=True):
                self.assertEqual(ours, self.await_answer(client.netns, theirs, server.name))

        for server, friend, stranger in ((web, teller, own), (own, web, teller)):
            peer = policy.namespaces(**{"kubernetes.io/metadata.name": friend.namespace})
            admitting = policy.spec(policy.pods(), ingress=[policy.rule(peer)])
            policy.put(server.namespace, "guard", admitting)
            self.await_silence(stranger.netns, server.ip)
            self.await_answer(friend.netns, server.ip, server.name)
        late = self.pod("late", namespace=bank.name).ready()
        self.await_answer(late.netns, web.ip, web.name)
        self.assertNotIn("Unhealthy", web.warnings())  # Its probes have passed throughout.
        return shop, web

    def test_pods_of_two_projects_reach_each_other_as_policies_allow(self):
        shop, web = self.assert_policies_hold_across_projects()
        seen = {
            kind: {raw["name"] for raw in self.red.neutron.search(kind)}
            for kind in ("network", "port", "security_group")
        }
        self.assertEqual({f"k8s-neutron-ns-{shop.name}", "public"}, seen["network"])
        self.assertIn(f"{shop.name}/{web.name}", seen["port"])
        self.assertIn(f"k8s-neutron-policy-{shop.name}/guard", seen["security_group"])
        self.assertEqual(self.red.id, web.port()["project_id"])
        self.assertEqual([], self.blue.neutron.search("port", name=web.port()["name"]))

    @thorough
    def test_a_grant_gives_a_team_its_project_and_the_outside_sees_each_tenants_address(self):
        green = Tenant("green")
        self.at_the_end(green.delete)
        self.at_the_end(self.await_empty_projects)
        shop, bank = self.namespace_in(green), self.namespace_in(self.red, "bank")
        for namespace in (shop, bank):
            kubectl("annotate", "namespace", namespace.name, f"{EGRESS_IP}=auto")
        web, teller = (
            self.pod("web", namespace=shop.name),
            self.pod("teller", "n2", namespace=bank.name),
        )
        self.assertIn("not on offer", web.warning("ProjectNotOffered"))
        NetworkGrant(self, "green", namespaces=[shop.name], projects=[green.name])
        self.assertEqual(green.id, web.ready().port()["project_id"])

        self.addCleanup(traffic.Responder(lab.netns("outside"), "outside", [PORT]).close)
        outside, seen = layout.OUTSIDE_ADDRESSES[0].partition("/")[0], set()
        for pod in (web, teller.ready()):
            address = self.await_answer(pod.netns, outside, "outside")
            shown = lab.get(f"namespaces/{pod.namespace}")["metadata"]["annotations"]
            self.assertEqual(shown[f"{EGRESS_IP}-address"], address)
            seen.add(address)
        self.assertEqual(2, len(seen))
        self.assertEqual(teller.ip, self.await_answer(teller.netns, self.serving(web).ip, web.name))

    @thorough
    def test_a_grant_connects_a_projects_own_subnet_to_the_cluster(self):
        network = self.create("network", self.red.name, name="theirs")
        fields = {"ip_version": 4, "cidr": "192.168.8.0/24", "enable_dhcp": False}
        subnet = self.red.neutron.create("subnet", network_id=network["id"], **fields)
        self.at_the_end(
            lambda: lab.eventually(
                "an empty subnet", lambda: not neutron.find("port", network_id=network["id"]), 180
            )
        )
        shop = self.namespace_in(self.red, subnet=subnet["id"])
        offer = {"subnets": [subnet["id"]], "freeGateway": "Take"}
        NetworkGrant(self, "theirs", namespaces=[shop.name], **offer).verdict()
        web = self.pod("web", namespace=shop.name, script=SERVE, container=PROBED)
        peer = self.pod("peer", "n2").ready()
        self.assertEqual(self.red.id, self.serving(web).port()["project_id"])
        self.await_answer(web.netns, self.serving(peer).ip, peer.name)
        self.await_answer(peer.netns, web.ip, web.name)

    @thorough
    def test_the_same_holds_with_address_groups(self):
        self.configure("controller", ADDRESS_GROUPS)
        self.assert_policies_hold_across_projects()
        self.assertIn("address_group", {kind for kind, _ in self.red.marked()})

    @thorough
    @with_octavia
    def test_services_and_dns_work_across_projects_and_the_commands_know_them(self):
        shop, bank = self.namespace_in(self.red), self.namespace_in(self.blue, "bank")
        exposed = {"type": "LoadBalancer", "selector": {"app": "web"}}
        service = self.service("web", namespace=shop.name, **exposed)
        web = self.serving(self.pod("web", namespace=shop.name, labels=WEB))
        teller = self.pod("teller", "n2", namespace=bank.name, dnsPolicy="ClusterFirst").ready()
        found = teller.run("nslookup", f"{service.name}.{shop.name}.svc.cluster.local.")
        self.assertIn(service.ip, found)
        self.assertEqual(teller.ip, self.await_answer(teller.netns, service.ip, web.name, 80))
        address = service.external_ip()
        self.assertEqual(
            "203.0.113.1", self.await_answer(lab.netns("outside"), address, web.name, 80)
        )
        (floating_ip,) = self.red.neutron.search("floatingip")
        (load_balancer,) = self.red.octavia.search("loadbalancers")
        self.assertEqual(address, floating_ip["floating_ip_address"])
        self.assertEqual(service.ip, load_balancer["vip_address"])

        self.await_tags(self.red)
        self.await_tags(self.blue)
        lab.await_calm()
        self.restart("controller")
        lab.await_calm()
        self.assertEqual(0, lab.controller_writes())
        rows = {row["name"]: row for row in lab.ask("status")[1]["projects"]}
        self.assertEqual([shop.name], rows[self.red.name]["namespaces"])
        self.assertEqual([], lab.ask("gc")[1]["leftovers"])
        shown = lab.operate("show", "service", f"{shop.name}/{service.name}").stdout
        self.assertIn(f"project {self.red.name}", shown)
        traced = lab.operate("trace", f"pod/{bank.name}/{teller.name}", f"{web.ip}:{PORT}")
        self.assertEqual(0, traced.returncode, traced.stdout + traced.stderr)
        self.assertIn(f"of the project {self.blue.name}", traced.stdout)
        drawn = {network["project"] for network in lab.ask("topology")[1]["networks"]}
        self.assertEqual({None, self.red.name, self.blue.name}, drawn)
        planned = lab.operate("uninstall").stdout
        for resource in (floating_ip, load_balancer, web.port(), bank.network()):
            self.assertRegex(planned, f"delete .*{resource['id']}")

    @thorough
    def test_the_projects_own_subnets_groups_and_floating_ips_need_no_grant(self):
        red = self.red.neutron
        network = self.create("network", self.red.name, name="theirs")
        fields = {"ip_version": 4, "cidr": "192.168.7.0/24", "enable_dhcp": False}
        red.create("subnet", network_id=network["id"], name="theirs", **fields)
        group = self.create("security_group", self.red.name, name="open")
        red.create("security_group_rule", security_group_id=group["id"], direction="ingress")
        (public,) = neutron.find("network", name="public")
        floating_ip = self.create("floatingip", self.red.name, floating_network_id=public["id"])
        address = floating_ip["floating_ip_address"]

        shop = self.namespace_in(self.red)
        asked = {"k8s-neutron.io/floating-ip": address, "k8s-neutron.io/security-groups": "open"}
        web = self.serving(self.pod("web", namespace=shop.name, annotations=asked))
        self.await_answer(lab.netns("outside"), address, web.name)

        beside = self.namespace_in(self.red, "beside", subnet="theirs")
        neighbour = self.pod(
            "neighbour", "n2", namespace=beside.name, annotations=dict([asked.popitem()])
        )
        extras.define(self, "theirs", extras.on_neutron(subnet="theirs"), shop.name)
        client = self.pod("client", namespace=shop.name, **extras.asking("theirs")).ready()
        seen = self.await_answer(client.netns, self.serving(neighbour).ip, neighbour.name)
        self.assertEqual(extras.status(client)["net1"]["ips"], [seen])

        bank = self.namespace_in(self.blue, "bank")
        thief = self.pod(
            "thief", namespace=bank.name, annotations={"k8s-neutron.io/security-groups": "open"}
        )
        self.assertIn("not on offer", thief.warning("NotOffered"))
        self.assertIn("not on offer", self.namespace("own", "theirs").warning("SubnetNotOffered"))
        web.delete()
        lab.eventually(
            "its release", lambda: not red.get("floatingip", floating_ip["id"])["port_id"]
        )

    @thorough
    def test_a_change_of_the_annotation_waits_for_the_last_pod(self):
        shop = self.namespace("shop")
        old, peer = self.pod("old", namespace=shop.name), self.pod("peer", "n2").ready()
        self.serving(old)
        self.await_answer(peer.netns, old.ip, old.name)
        self.name_project(shop, self.red.id, "openstack.org/kuryr-project")
        self.assertIn("stays in the project k8s", shop.warning("ProjectChangePending"))
        self.name_project(shop, "demo")
        self.assertIn("not on offer", shop.warning("ProjectNotOffered"))
        waiting = self.pod("waiting", namespace=shop.name)
        self.assertIn("Choose from", waiting.warning("ProjectNotOffered"))
        self.name_project(shop, None)
        self.assertEqual(self.project, waiting.ready().port()["project_id"])
        self.assertTrue(all(traffic.ask(peer.netns, old.ip, PORT, seconds=5) for _ in range(20)))

        old.delete()
        waiting.delete()
        lab.eventually(
            "the move", lambda: [n["project_id"] for n in shop.networks()] == [self.red.id]
        )
        new = self.serving(self.pod("new", namespace=shop.name))
        self.assertEqual(self.red.id, new.port()["project_id"])
        self.await_answer(peer.netns, new.ip, new.name)

    @thorough
    def test_an_application_credential_gets_into_a_project_that_prepare_cloud_has_prepared(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        user, size = self.unique("user"), "--nodes 2 --namespaces 1 --pods 2 --services 0".split()

        def prepare(*flags):
            command = lab.OPERATOR, "prepare-cloud", "--user", user, *size, *flags
            return shell.run(*command, env=layout.environment())

        def delete_user():
            keystone.call("DELETE", f"users/{keystone.find('user', name=user)[0]['id']}")

        self.change("quota", self.project, security_group=10, security_group_rule=100)
        self.at_the_end(delete_user)
        prepare("--apply", "--output", folder / "clouds.yaml")
        clouds = "/etc/k8s-neutron/e2e-clouds.yaml"
        layout.on_disk("ctl", clouds).write_text((folder / "clouds.yaml").read_text())
        self.at_the_end(layout.on_disk("ctl", clouds).unlink)
        self.configure("controller", f"[neutron]\nclouds_file = {clouds}\n")
        shop = self.namespace_in(self.red)
        pod, peer = self.pod("pod", namespace=shop.name), self.pod("peer", "n2")
        self.assertIn("has no role", pod.warning("ProjectUnavailable"))

        script = prepare("--tenant-project", self.red.name, "--output", folder / "secret.yaml")
        shell.run("sh", "-c", script, env=layout.environment())
        lab.eventually("advice", lambda: "--tenant-project" in pod.warning("ProjectUnavailable"))
        kubectl("apply", "-f", folder / "secret.yaml")
        self.at_the_end(
            lambda: kubectl(
                "delete", "-n", "k8s-neutron", f"secret/k8s-neutron-project-{self.red.id}"
            )
        )
        self.at_the_end(self.await_empty_projects)
        self.await_answer(peer.ready().netns, self.serving(pod).ip, pod.name)
        self.assertEqual(self.red.id, pod.port()["project_id"])
