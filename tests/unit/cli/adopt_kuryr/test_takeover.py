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
from tests.unit.cli.adopt_kuryr.leftovers import DEFINITIONS, KuryrLeftovers
from tests.unit.cli.views import carry_out, plug_all, sleeper, snapshot_of
from tests.unit.harness.events import event_reasons
from tests.unit.harness.nodes import add_worker_network
from tests.unit.harness.pods import interface_of, pod_addresses, port_of, set_labels
from tests.unit.harness.policies import put_policy
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import INGRESS, add_rule, passes
from tests.unit.harness.services import (
    add_service,
    change_service,
    delete_service,
    members_of,
    set_endpoints,
    status_ingress,
)

RELEASED = Path(__file__).parents[2] / "released/1/kuryr-records.json"


class TakeoverTest(unittest.TestCase):
    def setUp(self):
        self.kuryr, self.file = KuryrLeftovers(), samples.folder(self) / "records.json"
        self.harness = self.kuryr.harness
        self.harness.kube.before_request = self.require_definition

    def require_definition(self, method, path, query):
        kind = path.removeprefix(f"{records.API}/")
        if (
            kind in records.KINDS
            and f"{DEFINITIONS}/{kind}.openstack.org" not in self.harness.kube.objects
        ):
            raise KubeError(404, "not found")

    def plan(self, **more):
        return takeover.plan(snapshot_of(self.harness), self.file, sleeper(self.harness), **more)

    def step_for(self, resource):
        return next(
            ((step.action, step.note) for step in self.plan() if step.id == resource["id"]), None
        )

    def assert_step(self, resource, action, words):
        found, note = self.step_for(resource)
        self.assertEqual(action, found)
        self.assertIn(words, note)

    def test_the_controller_keeps_every_id_wherever_an_earlier_run_has_ended(self):
        for done in itertools.count():
            self.setUp()
            harness, steps = self.harness, self.plan()
            self.assertEqual(([], False), (neutron_writes(harness), self.file.exists()))
            before = clone(self.kuryr.taken)
            carry_out(steps[:done])
            carry_out(self.plan())
            self.assertEqual([], self.plan())
            saved = json.loads(self.file.read_text())
            self.assertEqual([2, 1, 1, 1], [len(saved[kind]) for kind in records.KINDS])
            self.kuryr.start_controller()
            self.assert_taken_over(harness, before)
            if done == len(steps):
                break

    def assert_taken_over(self, harness, before):
        for name, port in before.items():
            self.assertEqual(port["id"], interface_of(harness, name)["port"])
            self.assertEqual(port["fixed_ips"], port_of(harness, name)["fixed_ips"])
            self.assertEqual(["other.io/x"], harness.kube.pod(name)["metadata"]["finalizers"])
        self.assertEqual(
            [self.kuryr.load_balancer["id"]],
            [load_balancer["id"] for load_balancer in harness.octavia.load_balancers],
        )
        self.assertEqual([self.kuryr.floating], harness.cloud.all("floatingip"))
        update = "PUT", f"floatingips/{self.kuryr.floating['id']}"
        self.assertNotIn(update, harness.cloud.requests, "It would cut new connections.")
        self.assertEqual(
            [{"ip": self.kuryr.floating["floating_ip_address"]}], status_ingress(harness)
        )
        (network,) = harness.cloud.all("network", name="k8s-neutron-ns-default")
        self.assertEqual(self.kuryr.home, network["id"])
        self.assertNotIn(self.kuryr.pooled, harness.cloud.ports)
        self.assertNotIn(self.kuryr.group, harness.cloud.store["security_group"])
        admitted = [
            passes(harness, "web", INGRESS, sender)
            for sender in (*pod_addresses(harness, "client"), "10.0.0.9")
        ]
        self.assertEqual(([True, False], []), (admitted, event_reasons(harness)))

    def test_a_forged_record_gets_nobody_a_resource(self):
        harness = self.harness
        for number, fields in enumerate(({"device_owner": "compute:nova"}, {"project_id": "x"})):
            port = self.kuryr.add_port(**fields)
            self.kuryr.run_pod(f"thief{number}", port=port)
            self.assert_step(port, "refuse", "no port of Kuryr's")
        self.kuryr.record(records.POLICIES, "web", securityGroupId=harness.operator_groups["pods"])
        self.assert_step({"id": harness.operator_groups["pods"]}, "refuse", "not Kuryr's group")
        self.kuryr.record(records.NETWORKS, "default", netId=harness.cloud.network["id"])
        self.assert_step(harness.cloud.network, "refuse", "not Kuryr's network")
        others = self.kuryr.add_load_balancer("accounting", "10.96.0.9", "10.0.0.9")
        self.kuryr.record(records.LOAD_BALANCERS, "gone", loadbalancer={"id": others["id"]})
        self.assert_step(others, "refuse", "not Kuryr's load balancer for")

    def test_only_ports_that_surely_are_idle_and_this_clusters_are_deleted(self):
        self.assert_step(self.kuryr.pooled, "delete", "No pod has this port")
        self.assert_step(self.kuryr.add_port(status="ACTIVE"), "leave", "plugged")
        self.assert_step(
            self.kuryr.add_port(**{"binding:host_id": "far"}), "leave", "another cluster's"
        )
        self.kuryr.pooled["name"] = "kubelet-n1"
        self.assertIsNone(self.step_for(self.kuryr.pooled))

    def test_the_installers_load_balancer_stays_and_an_orphan_goes(self):
        harness = self.harness
        add_service(harness, "api", addresses=["10.96.0.1"])
        self.assert_step(
            self.kuryr.add_load_balancer("api", "10.96.0.1", "10.0.0.9"), "leave", "no record"
        )
        orphan = self.kuryr.add_load_balancer("default/gone", "10.96.0.9", "10.0.0.9")
        self.kuryr.record(records.LOAD_BALANCERS, "gone", loadbalancer={"id": orphan["id"]})
        self.assert_step(orphan, "delete", "Service has gone")

    def test_the_apis_own_load_balancer_counts_as_serving_it(self):
        harness = self.harness
        add_service(harness, "kubernetes", addresses=["10.96.0.1"])
        installers = clone(self.kuryr.add_load_balancer("api", "10.96.0.1", "10.0.0.9"))
        carry_out(self.plan())
        self.kuryr.start_controller()
        plug_all(harness)
        self.assertEqual([], event_reasons(harness))
        self.assertEqual([], status.report(snapshot_of(harness), "ctl").sections["waiting"])
        self.assertEqual(0, harness.app.manager.queue("service").unfinished)
        harness.octavia.remove(harness.octavia.named("api"))
        harness.wait(1)
        self.assertEqual(
            installers["vip_address"], harness.octavia.named("default/kubernetes")["vip_address"]
        )

    def test_a_member_is_added_after_kuryrs_last_so_that_ovn_serves_its_network_again(self):
        for stages in ([["new"]], [["old", "new"], ["new"]]):
            self.setUp()
            harness, seen = self.harness, []
            carry_out(self.plan())
            self.kuryr.start_controller()
            addresses = {"old": pod_addresses(harness, "web")[0], "new": "10.0.0.9"}
            for names in stages:
                set_endpoints(harness, "web", [addresses[name] for name in names])
                for _ in range(15):
                    harness.run(1)
                    seen.append(members_of(harness))
            self.assertEqual(
                [set(), {"10.0.0.9"}], [members for members, _ in itertools.groupby(seen)][-2:]
            )

    def test_a_policy_that_would_stop_admitting_amphoras_or_nodes_needs_consent(self):
        for cidr in ("10.96.0.0/15", "192.0.2.0/24"):
            self.setUp()
            harness, addresses = self.harness, [{"type": "InternalIP", "address": "192.0.2.1"}]
            harness.kube.patch("/api/v1/nodes/n2", {"status": {"addresses": addresses}})
            add_rule(
                harness,
                self.kuryr.group,
                direction=INGRESS,
                ethertype="IPv4",
                remote_ip_prefix=cidr,
            )
            self.assert_step({"id": self.kuryr.group}, "refuse", cidr)
            self.assertNotIn("refuse", [step.action for step in self.plan(may_narrow=True)])
            put_policy(
                harness, "web", podSelector={}, ingress=[{"from": [{"ipBlock": {"cidr": cidr}}]}]
            )
            self.assert_step({"id": self.kuryr.group}, "adopt", "policy/default/web")

    def test_a_floating_ip_that_the_controller_would_take_away_is_refused(self):
        internal = {"service.beta.kubernetes.io/openstack-internal-load-balancer": "true"}
        for change in (
            {"type": "ClusterIP"},
            {"annotations": internal},
            {"loadBalancerClass": "other.io/x"},
            {"loadBalancerIP": "203.0.113.199"},
        ):
            self.setUp()
            change_service(self.harness, **change)
            self.assert_step(self.kuryr.floating, "refuse", "would lose this address")

    def test_a_floating_ip_that_the_user_has_brought_stays_theirs(self):
        harness, brought = self.harness, {"service_pub_ip_info": {"alloc_method": "user"}}
        self.kuryr.record(
            records.LOAD_BALANCERS,
            "web",
            loadbalancer={"id": self.kuryr.load_balancer["id"]},
            **brought,
        )
        self.assert_step(self.kuryr.floating, "refuse", "offered_floating_ips")
        delete_service(harness)
        self.assertIsNone(self.step_for(self.kuryr.floating))

    def test_a_load_balancer_that_is_pending_or_not_for_the_controller_is_not_touched(self):
        harness = self.harness
        set_labels(
            harness,
            service_path("default", "web"),
            {"service.kubernetes.io/service-proxy-name": "x"},
        )
        self.assert_step(self.kuryr.load_balancer, "leave", "does not serve")
        harness.octavia.touch(harness.octavia.named("default/web"), "PENDING_UPDATE")
        self.assert_step(self.kuryr.load_balancer, "refuse", "PENDING_UPDATE")

    def test_a_kuryr_without_custom_resources_is_refused(self):
        for path in [known for known in self.harness.kube.objects if "openstack.org" in known]:
            self.harness.kube.delete(path)
        refused = [step.name for step in self.plan() if step.action == "refuse"]
        self.assertCountEqual(["default/web", "default/client"], refused)

    def test_a_nested_pod_keeps_its_vlan_and_a_loose_port_goes_only_by_its_tags(self):
        for owner in ("trunk:subport", "compute:kuryr"):
            self.setUp()
            harness, unbound = self.harness, {"binding:host_id": "", "device_owner": ""}
            trunk = harness.cloud.add_trunk("10.20.0.12", add_worker_network(harness), "server")
            harness.kube.make_nested("n2", "10.20.0.12")
            port, loose = (
                self.kuryr.add_port(**unbound),
                self.kuryr.add_port(**unbound, tags=["kuryr"]),
            )
            vlan = {"segmentation_type": "vlan", "segmentation_id": 7}
            harness.cloud.add_subports(trunk, [{"port_id": port["id"], **vlan}])
            port["device_owner"] = owner
            self.kuryr.run_pod("nested", port=port)
            harness.kube.change_pod("nested", {"spec": {"nodeName": "n2"}})
            self.assert_step(loose, "leave", "no owner")
            harness.pod_settings = replace(harness.pod_settings, tags=["kuryr"])
            self.assert_step(loose, "delete", "No pod has this port")
            carry_out(self.plan())
            self.kuryr.start_controller()
            interface = interface_of(harness, "nested")
            self.assertEqual((port["id"], 7), (interface["port"], interface["vlan"]))

    def test_a_configuration_under_which_the_controller_would_replace_things_is_refused(self):
        harness = self.harness
        harness.service_settings = replace(harness.service_settings, provider="amphora")
        self.assert_step(
            self.kuryr.load_balancer, "refuse", "endpoints_driver_octavia_provider = ovn"
        )
        harness.topology_settings = replace(harness.topology_settings, per_namespace=False)
        self.assert_step({"id": self.kuryr.home}, "refuse", "pod_subnets_driver = namespace")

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
        kube = self.harness.kube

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
