import random
import unittest
from collections import Counter
from contextlib import ExitStack

from k8s_neutron.config.shares import GROUPS, PORTS, Share, ShareSettings
from k8s_neutron.controller.share_ledger import ShareLedger, ShareTally
from tests.ingresses import backend, spec
from tests.unit.harness import Harness
from tests.unit.harness.events import ingress_event, pod_event, policy_event, service_event
from tests.unit.harness.grants import delete_grant, put_grant
from tests.unit.harness.ingresses import ingress_addresses, put_ingress
from tests.unit.harness.offline import OfflineController
from tests.unit.harness.pod_annotations import FLOATING, add_replica, run_annotated_pod
from tests.unit.harness.pods import (
    interface_of,
    offer_storage,
    port_of,
    report_address,
    run_pods,
    start_labelled_pods,
    vif_of,
)
from tests.unit.harness.policies import admitting, delete_policy, put_policy
from tests.unit.harness.port_pools import ask_for_warm_ports, warm_harness, warm_ports
from tests.unit.harness.requests import neutron_writes, octavia_outage
from tests.unit.harness.services import add_service, delete_service
from tests.unit.samples import ON_STORAGE, asking

KEEP_FLOATING_IP = {"loadbalancer.openstack.org/keep-floatingip": "true"}


def started(harness, names, namespace="default"):
    return "".join(name for name in names if interface_of(harness, name, namespace))


def add_services(harness, numbers, **more):
    for number in numbers:
        add_service(harness, f"s{number}", addresses=[f"10.96.0.{number}"], **more)
        harness.run(15)


def served(harness):
    return sorted(int(address.split(".")[3]) for address, _, _ in harness.octavia.traffic())


class PortsTest(unittest.TestCase):
    def test_pods_wait_their_turn_and_a_lower_share_cuts_none(self):
        harness = Harness()
        put_grant(harness, shares={"ports": 2})
        for name in "abcd":
            run_pods(harness, name, seconds=1)
        self.assertEqual("ab", started(harness, "abcd"))
        self.assertRegex(pod_event(harness, "c", "ShareExceeded"), "which is 2.*shares.ports")
        harness.kube.delete_pod("a")
        harness.run(5)
        self.assertEqual("bc", started(harness, "bcd"))
        put_grant(harness, shares={"ports": 1})
        harness.restart()
        harness.wait(minutes=1)
        self.assertEqual("bc", started(harness, "bcd"))
        delete_grant(harness)
        self.assertEqual("bcd", started(harness, "bcd"))

    def test_by_default_one_namespace_leaves_room_for_another(self):
        harness = Harness(start=False)
        for _ in range(10):
            harness.cloud.add("port", network_id=harness.cloud.subnet["network_id"])
        harness.cloud.quotas["port"] = 20
        names = "abcdefghijkl"
        for name in names:
            harness.kube.add_pod(name)
        for _ in range(2):
            harness.restart()
            harness.wait(minutes=1)
            self.assertEqual(9, len(started(harness, names)))
        self.assertIn(
            "90% of the 10 that", max(pod_event(harness, n, "ShareExceeded") for n in names)
        )
        run_pods(harness, "z", namespace="kube-system")
        self.assertEqual("z", started(harness, "z", "kube-system"))
        harness.cloud.quotas["port"] = 100
        harness.resync()
        self.assertEqual(names, started(harness, names))

    def test_the_largest_grant_holds_and_replaces_the_default(self):
        harness = Harness(start=False)
        harness.share_settings = ShareSettings({PORTS: Share(3)})
        harness.restart()
        put_grant(harness, "one", shares={"ports": 1})
        put_grant(harness, "two", shares={"ports": 2})
        run_pods(harness, *"abcd")
        run_pods(harness, *"wxyz", namespace="kube-system")
        counts = len(started(harness, "abcd")), len(started(harness, "wxyz", "kube-system"))
        self.assertEqual((2, 3), counts)

    def test_warm_ports_are_no_way_round_and_the_check_asks_neutron_nothing(self):
        harness = warm_harness()
        put_grant(harness, shares={"ports": 10})
        ask_for_warm_ports(harness, "20")
        self.assertEqual(10, len(warm_ports(harness)))
        put_grant(harness, shares={"ports": 1})
        run_pods(harness, "a", seconds=30)
        self.assertTrue(warm_ports(harness))
        before = len(harness.cloud.requests)
        run_pods(harness, "b", seconds=2)
        self.assertEqual(("a", before), (started(harness, "ab"), len(harness.cloud.requests)))
        offline = OfflineController(harness)
        offline.run()
        self.assertIn("share of ports", pod_event(harness, "b", "NeutronUnavailable"))

    def test_a_kept_port_counts_and_its_replica_gets_it_back(self):
        harness = Harness()
        put_grant(harness, shares={"ports": 1})
        add_replica(harness)
        harness.run(5)
        harness.kube.delete_pod("db-0")
        run_pods(harness, "a")
        add_replica(harness)
        harness.run(10)
        self.assertEqual("db-0", started(harness, ["a", "db-0"]))

    def test_a_running_pods_lost_port_is_restored_past_the_share(self):
        harness = Harness()
        run_pods(harness, "a")
        report_address(harness, "a")
        put_grant(harness, shares={"ports": 0})
        del harness.cloud.store["port"][port_of(harness, "a")["id"]]
        harness.wait(minutes=1)
        self.assertTrue(port_of(harness, "a"))

    def test_extra_interfaces_count(self):
        harness = Harness(start=False)
        offer_storage(harness)
        harness.kube.define("storage", ON_STORAGE)
        harness.restart()
        put_grant(harness, shares={"ports": 1})
        harness.kube.add_pod("a", annotations=asking("storage"))
        harness.run(10)
        self.assertIsNone(vif_of(harness, "a"))
        put_grant(harness, shares={"ports": 2})
        self.assertEqual(2, len(vif_of(harness, "a")["interfaces"]))


class LoadBalancersTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, annotations=True)

    def test_a_service_waits_also_across_a_restart_and_goes_on_when_room_comes(self):
        harness = self.harness
        put_grant(harness, shares={"loadBalancers": 2})
        add_services(harness, [1, 2, 3])
        self.assertIn("shares.loadBalancers", service_event(harness, "ShareExceeded", "s3"))
        harness.restart()
        harness.run(30)
        self.assertEqual([1, 2], served(harness))
        delete_service(harness, "s1")
        harness.run(30)
        self.assertEqual([2, 3], served(harness))

    def test_by_default_a_namespace_leaves_some_of_octavias_quota(self):
        self.harness.octavia.quotas["load_balancer"] = 3
        add_services(self.harness, [1, 2, 3])
        self.assertEqual([1, 2], served(self.harness))

    def test_a_lost_load_balancer_is_replaced_past_the_share(self):
        harness = self.harness
        add_services(harness, [1])
        put_grant(harness, shares={"loadBalancers": 0})
        harness.octavia.remove(harness.octavia.named("default/s1"))
        harness.wait(minutes=2)
        self.assertEqual([1], served(harness))

    def test_each_takes_a_port_even_while_octavia_is_down(self):
        harness = self.harness
        put_grant(harness, shares={"ports": 2})
        add_services(harness, [1])
        run_pods(harness, "a", "b")
        harness.octavia.before_request = octavia_outage
        harness.restart()
        harness.run(30)
        self.assertEqual(1, len(started(harness, "ab")))

    def test_floating_ips_of_pods_and_services_share_one_bound(self):
        harness = self.harness
        put_grant(harness, shares={"floatingIPs": 2})
        run_annotated_pod(harness, "a", {FLOATING: "auto"})
        add_services(harness, [1, 2], type="LoadBalancer")
        run_annotated_pod(harness, "b", {FLOATING: "auto"})
        harness.restart()
        harness.wait(minutes=1)
        self.assertEqual(2, len(harness.cloud.all("floatingip")))
        self.assertIn("floating IPs", service_event(harness, "ShareExceeded", "s2"))
        self.assertIn("floating IPs", pod_event(harness, "b", "ShareExceeded"))
        delete_service(harness, "s2")
        delete_service(harness, "s1")
        harness.run(20)
        self.assertEqual("b", started(harness, "b"))

    def test_a_kept_floating_ip_counts(self):
        harness = self.harness
        put_grant(harness, shares={"floatingIPs": 1})
        add_services(harness, [1], type="LoadBalancer", annotations=KEEP_FLOATING_IP)
        delete_service(harness, "s1")
        harness.run(20)
        add_services(harness, [2], type="LoadBalancer")
        self.assertEqual(1, len(harness.cloud.all("floatingip")))


class IngressTest(unittest.TestCase):
    def test_an_ingress_counts_with_the_services(self):
        harness = Harness(services=True, ingresses=True)
        put_grant(harness, shares={"loadBalancers": 1, "floatingIPs": 0})
        add_services(harness, [1])
        put_ingress(harness, spec(default=backend("a")))
        harness.run(40)
        self.assertIn("share of load balancers", ingress_event(harness, "ShareExceeded"))
        delete_service(harness, "s1")
        harness.run(40)
        self.assertIn("share of floating IPs", ingress_event(harness, "ShareExceeded"))
        self.assertEqual([], ingress_addresses(harness))
        delete_grant(harness, seconds=20)
        self.assertTrue(ingress_addresses(harness))


class GroupsTest(unittest.TestCase):
    def add_policies(self, harness, *names):
        for name in names:
            put_policy(harness, name, **admitting("a", "b", ports=[{"port": ord(name)}]))
            harness.run(10)

    def test_a_lower_share_keeps_what_is_in_force_and_admits_no_more(self):
        for shares in ({"securityGroups": 1}, {"securityGroupRules": 1}):
            harness = Harness(policies={"address_groups": False})
            start_labelled_pods(harness, "a", "b")
            self.add_policies(harness, "p", "q")
            before = neutron_writes(harness)
            put_grant(harness, shares=shares)
            harness.restart()
            harness.wait(minutes=1)
            self.assertEqual(before, neutron_writes(harness))
            self.add_policies(harness, "r")
            words = f"over 1 security group.*shares.{next(iter(shares))} in"
            self.assertRegex(policy_event(harness, "r", "PolicyTooLarge"), words)
            self.assertEqual(before, neutron_writes(harness))
            delete_grant(harness, seconds=10)
            self.assertTrue(harness.cloud.all("security_group_rule", port_range_min=ord("r")))

    def test_what_is_given_up_past_the_share_does_not_come_back(self):
        harness = Harness(policies=True)
        start_labelled_pods(harness, "a", "b")
        self.add_policies(harness, "p", "q")
        harness.share_settings = ShareSettings({GROUPS: Share(1)})
        harness.restart()
        delete_policy(harness, "q")
        harness.wait(minutes=2)
        self.add_policies(harness, "r")
        self.assertTrue(policy_event(harness, "r", "PolicyTooLarge"))
        self.assertFalse(policy_event(harness, "p", "PolicyTooLarge"))


class LedgerTest(unittest.TestCase):
    def test_the_sums_are_those_of_a_recount_and_no_reservation_passes_the_bound(self):
        def check(account, amount):
            if amount > 4:
                raise OverflowError

        for seed in range(30):
            chance, ledger = random.Random(seed), ShareLedger(check, lambda account: None)
            tally, has, open_ones = ShareTally(ledger, [PORTS]), Counter(), {}
            for _ in range(100):
                owner = chance.choice("ab") + chance.choice("012345")
                if chance.random() < 0.4:
                    has[owner] = count = chance.randrange(2)
                    tally.update(owner, lambda holding=(owner[0], count): holding)
                elif owner in open_ones:
                    open_ones.pop(owner).close()
                else:
                    holders = {each for each in (*+has, *open_ones) if each[0] == owner[0]}
                    fits = owner in holders or len(holders) < 4
                    try:
                        (stack := ExitStack()).enter_context(tally.reserve(owner, owner[0]))
                        open_ones[owner] = stack
                    except OverflowError:
                        pass
                    self.assertEqual(fits, owner in open_ones)
                recount = Counter((PORTS, each[0]) for each in {*+has, *open_ones})
                self.assertEqual(recount, ledger.taken)
