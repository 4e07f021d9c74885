import itertools
import json
import shutil
import unittest
from dataclasses import replace
from pathlib import Path

from k8s_neutron.cli import status
from k8s_neutron.cli.adopt_kuryr import guard, records, takeover
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.service import service_path
from k8s_neutron.runtime.outcome import BadSetting, Problem
from tests.fakes.copies import clone
from tests.fakes.kube import CLUSTER
from tests.unit import samples
from tests.unit.cli.kuryr_world import DEFINITIONS, KuryrWorld
from tests.unit.cli.views import carry_out, plug_all, sleeper, snapshot_of
from tests.unit.handlers.network_policy.world import INGRESS

RELEASED = Path(__file__).parents[1] / "released/1/kuryr-records.json"


class TakeoverTest(unittest.TestCase):
    def setUp(self):
        self.world, self.file = KuryrWorld(), samples.folder(self) / "records.json"
        self.world.kube.before_request = self.require_definition

    def require_definition(self, method, path, query):
        kind = path.removeprefix(f"{records.API}/")
        if (
            kind in records.KINDS
            and f"{DEFINITIONS}/{kind}.openstack.org" not in self.world.kube.objects
        ):
            raise KubeError(404, "not found")

    def plan(self, **more):
        return takeover.plan(snapshot_of(self.world), self.file, sleeper(self.world), **more)

    def step_for(self, resource):
        return next(((e.action, e.note) for e in self.plan() if e.id == resource["id"]), None)

    def assert_step(self, resource, action, words):
        found, note = self.step_for(resource)
        self.assertEqual(action, found)
        self.assertIn(words, note)

    def test_the_controller_keeps_every_id_wherever_an_earlier_run_has_ended(self):
        for done in itertools.count():
            self.setUp()
            world, steps = self.world, self.plan()
            self.assertEqual(([], False), (world.cloud_writes(), self.file.exists()))
            before = clone(world.taken)
            carry_out(steps[:done])
            carry_out(self.plan())
            self.assertEqual([], self.plan())
            saved = json.loads(self.file.read_text())
            self.assertEqual([2, 1, 1, 1], [len(saved[each]) for each in records.KINDS])
            world.start_ours()
            self.assert_taken_over(world, before)
            if done == len(steps):
                break

    def assert_taken_over(self, world, before):
        for name, port in before.items():
            self.assertEqual(port["id"], world.interface(name)["port"])
            self.assertEqual(port["fixed_ips"], world.port(name)["fixed_ips"])
            self.assertEqual(["other.io/x"], world.kube.pod(name)["metadata"]["finalizers"])
        self.assertEqual([world.balancer["id"]], [e["id"] for e in world.octavia.balancers])
        self.assertEqual([world.floating], world.cloud.all("floatingip"))
        self.assertEqual([{"ip": world.floating["floating_ip_address"]}], world.ingress())
        (network,) = world.cloud.all("network", name="k8s-neutron-ns-default")
        self.assertEqual(world.home, network["id"])
        self.assertNotIn(world.pooled, world.cloud.ports)
        self.assertNotIn(world.group, world.cloud.store["security_group"])
        admitted = [
            world.passes("web", INGRESS, e) for e in (*world.addresses("client"), "10.0.0.9")
        ]
        self.assertEqual(([True, False], []), (admitted, world.reasons()))

    def test_a_forged_record_gets_nobody_a_resource(self):
        world = self.world
        for number, fields in enumerate(({"device_owner": "compute:nova"}, {"project_id": "x"})):
            port = world.add_port(**fields)
            world.run_pod(f"thief{number}", port=port)
            self.assert_step(port, "refuse", "no port of Kuryr's")
        world.record(records.POLICIES, "web", securityGroupId=world.operator["pods"])
        self.assert_step({"id": world.operator["pods"]}, "refuse", "not Kuryr's group")
        world.record(records.NETWORKS, "default", netId=world.cloud.network["id"])
        self.assert_step(world.cloud.network, "refuse", "not Kuryr's network")
        others = world.add_balancer("accounting", "10.96.0.9", "10.0.0.9")
        world.record(records.BALANCERS, "gone", loadbalancer={"id": others["id"]})
        self.assert_step(others, "refuse", "not Kuryr's for")

    def test_only_ports_that_surely_are_idle_and_this_clusters_are_deleted(self):
        world = self.world
        self.assert_step(world.pooled, "delete", "No pod has it")
        self.assert_step(world.add_port(status="ACTIVE"), "leave", "plugged")
        self.assert_step(world.add_port(**{"binding:host_id": "far"}), "leave", "another cluster's")
        world.pooled["name"] = "kubelet-n1"
        self.assertIsNone(self.step_for(world.pooled))

    def test_the_installers_load_balancer_stays_and_an_orphan_goes(self):
        world = self.world
        world.add_service("api", addresses=["10.96.0.1"])
        self.assert_step(world.add_balancer("api", "10.96.0.1", "10.0.0.9"), "leave", "no record")
        orphan = world.add_balancer("default/gone", "10.96.0.9", "10.0.0.9")
        world.record(records.BALANCERS, "gone", loadbalancer={"id": orphan["id"]})
        self.assert_step(orphan, "delete", "Service has gone")

    def test_the_apis_own_load_balancer_counts_as_serving_it(self):
        world = self.world
        world.add_service("kubernetes", addresses=["10.96.0.1"])
        installers = clone(world.add_balancer("api", "10.96.0.1", "10.0.0.9"))
        carry_out(self.plan())
        world.start_ours()
        plug_all(world)
        self.assertEqual([], world.reasons())
        self.assertEqual([], status.report(snapshot_of(world), "ctl").sections["waiting"])
        self.assertEqual(0, world.controller.manager.queue("service").unfinished)
        world.octavia.remove(world.octavia.named("api"))
        world.wait(1)
        self.assertEqual(
            installers["vip_address"], world.octavia.named("default/kubernetes")["vip_address"]
        )

    def test_a_member_is_added_after_kuryrs_last_so_that_ovn_serves_its_network_again(self):
        for stages in ([["new"]], [["old", "new"], ["new"]]):
            self.setUp()
            world, seen = self.world, []
            carry_out(self.plan())
            world.start_ours()
            addresses = {"old": world.addresses("web")[0], "new": "10.0.0.9"}
            for names in stages:
                world.set_endpoints("web", [addresses[each] for each in names])
                for _ in range(15):
                    world.run(1)
                    seen.append(world.members())
            self.assertEqual([set(), {"10.0.0.9"}], [e for e, _ in itertools.groupby(seen)][-2:])

    def test_a_policy_that_would_stop_admitting_amphoras_or_nodes_needs_consent(self):
        for cidr in ("10.96.0.0/15", "192.0.2.0/24"):
            self.setUp()
            world, addresses = self.world, [{"type": "InternalIP", "address": "192.0.2.1"}]
            world.kube.patch("/api/v1/nodes/n2", {"status": {"addresses": addresses}})
            world.add_rule(world.group, direction=INGRESS, ethertype="IPv4", remote_ip_prefix=cidr)
            self.assert_step({"id": world.group}, "refuse", cidr)
            self.assertNotIn("refuse", [each.action for each in self.plan(may_narrow=True)])
            world.put_policy(
                "web", podSelector={}, ingress=[{"from": [{"ipBlock": {"cidr": cidr}}]}]
            )
            self.assert_step({"id": world.group}, "adopt", "policy/default/web")

    def test_a_floating_ip_that_the_controller_would_take_away_is_refused(self):
        internal = {"service.beta.kubernetes.io/openstack-internal-load-balancer": "true"}
        for change in (
            {"type": "ClusterIP"},
            {"annotations": internal},
            {"loadBalancerClass": "other.io/x"},
            {"loadBalancerIP": "203.0.113.199"},
        ):
            self.setUp()
            self.world.change_service(**change)
            self.assert_step(self.world.floating, "refuse", "would lose it")

    def test_a_floating_ip_that_the_user_has_brought_stays_theirs(self):
        world, brought = self.world, {"service_pub_ip_info": {"alloc_method": "user"}}
        world.record(records.BALANCERS, "web", loadbalancer={"id": world.balancer["id"]}, **brought)
        self.assert_step(world.floating, "refuse", "offered_floating_ips")
        world.delete_service()
        self.assertIsNone(self.step_for(world.floating))

    def test_a_load_balancer_that_is_pending_or_not_for_us_to_serve_is_not_touched(self):
        world = self.world
        world.label(
            service_path("default", "web"), {"service.kubernetes.io/service-proxy-name": "x"}
        )
        self.assert_step(world.balancer, "leave", "do not serve")
        world.octavia.touch(world.octavia.named("default/web"), "PENDING_UPDATE")
        self.assert_step(world.balancer, "refuse", "PENDING_UPDATE")

    def test_a_kuryr_without_custom_resources_is_refused(self):
        for path in [each for each in self.world.kube.objects if "openstack.org" in each]:
            self.world.kube.delete(path)
        refused = [each.name for each in self.plan() if each.action == "refuse"]
        self.assertCountEqual(["default/web", "default/client"], refused)

    def test_a_nested_pod_keeps_its_vlan_and_a_loose_port_goes_only_by_its_tags(self):
        for owner in ("trunk:subport", "compute:kuryr"):
            self.setUp()
            world, unbound = self.world, {"binding:host_id": "", "device_owner": ""}
            trunk = world.cloud.add_trunk("10.20.0.12", world.add_workers(), "server")
            world.kube.make_nested("n2", "10.20.0.12")
            port, loose = world.add_port(**unbound), world.add_port(**unbound, tags=["kuryr"])
            vlan = {"segmentation_type": "vlan", "segmentation_id": 7}
            world.cloud.add_subports(trunk, [{"port_id": port["id"], **vlan}])
            port["device_owner"] = owner
            world.run_pod("nested", port=port)
            world.kube.change_pod("nested", {"spec": {"nodeName": "n2"}})
            self.assert_step(loose, "leave", "no owner")
            world.settings = replace(world.settings, tags=["kuryr"])
            self.assert_step(loose, "delete", "No pod has it")
            carry_out(self.plan())
            world.start_ours()
            announced = world.interface("nested")
            self.assertEqual((port["id"], 7), (announced["port"], announced["vlan"]))

    def test_a_configuration_under_which_the_controller_would_replace_things_is_refused(self):
        world = self.world
        world.for_services = replace(world.for_services, provider="amphora")
        self.assert_step(world.balancer, "refuse", "endpoints_driver_octavia_provider = ovn")
        world.layout = replace(world.layout, per_namespace=False)
        self.assert_step({"id": world.home}, "refuse", "pod_subnets_driver = namespace")

    def test_released_records_are_kept_and_no_other_file_is_overwritten(self):
        shutil.copy(RELEASED, self.file)
        carry_out(self.plan()[:1])
        kept = json.loads(self.file.read_text())[records.PORTS]
        self.assertIn(json.loads(RELEASED.read_text())[records.PORTS][0], kept)
        self.assertEqual(0o600, self.file.stat().st_mode & 0o777)
        for text in ("", "[]", RELEASED.read_text().replace(CLUSTER, "another")):
            self.file.write_text(text)
            self.assertRaisesRegex(BadSetting, "Name another file", self.plan)

    def test_a_controller_is_known_by_its_pod_or_by_what_it_writes(self):
        kube = self.world.kube

        before = set(kube.objects)

        def answer(_):
            kube.delete(*set(kube.objects) - before)

        guard.require_silence(kube, lambda _: None)
        self.assertEqual(before, set(kube.objects))
        self.assertRaisesRegex(Problem, "decoy", guard.require_silence, kube, answer)
        kube.add_pod("kuryr-controller-tenant")
        guard.require_no_pod(kube)
        kube.add_pod("kuryr-controller-1", hostNetwork=True)
        self.assertRaisesRegex(Problem, "kuryr-controller-1", guard.require_no_pod, kube)
