import contextlib
import itertools
import logging
import os
import random
import unittest
import uuid
from unittest import mock

from k8s_neutron.cloud.neutron import project_listing
from k8s_neutron.handlers import revision_tag
from tests.fakes.neutron import FakeNeutron
from tests.unit.harness.egress_ips import annotate_namespace
from tests.unit.harness.policies import delete_policy
from tests.unit.harness.projects import name_project
from tests.unit.simulation import faults, users
from tests.unit.simulation.advanced_users import AdvancedUsers
from tests.unit.simulation.egress_ips import OFFERED, EgressUsers, EgressVandals
from tests.unit.simulation.referee import Breach
from tests.unit.simulation.simulation import Simulation
from tests.unit.simulation.tenant_users import TenantEgressUsers, TenantUsers

# A count, or FIRST:END.
_ASKED = os.environ.get("K8S_NEUTRON_SEEDS", "200").rpartition(":")
SEEDS = range(int(_ASKED[0] or 0), int(_ASKED[2]))


class _Tracebacks(logging.Handler):
    def emit(self, record):
        if record.exc_info:
            raise Breach(f"a bug: {record.getMessage()}") from record.exc_info[1]


@contextlib.contextmanager
def simulated(test, seed, **note):
    """Ids and pauses decide the order of work, so they follow the seed too."""
    ids, handler = random.Random(seed), _Tracebacks()
    random.seed(seed)
    logging.getLogger().addHandler(handler)
    seeded = mock.patch("uuid.uuid4", lambda: uuid.UUID(int=ids.getrandbits(128)))
    with test.subTest(seed=seed, **note), seeded:
        try:
            yield Simulation(seed)
        except Breach as breach:
            raise AssertionError(breach) from breach
        finally:
            logging.getLogger().removeHandler(handler)


def life(simulation):
    """One of each kind comes, serves and goes."""
    simulation.kube.add("namespaces", "own")
    simulation.kube.add("nodes", "n3")
    simulation.create_pod("own", "cold", "n2", "friend")
    simulation.create_pod("default", "warm", "n1", "stranger")
    simulation.guard("other", "stranger", "stranger", namespace="default")
    simulation.create_service("own", "web", "friend", "LoadBalancer", 5)
    simulation.run(12)
    users.clear(simulation)
    simulation.run(8)


def tenant_life(simulation):
    """A namespace begins in the cluster's project, moves, serves and goes."""
    simulation.kube.add("namespaces", "own")
    simulation.run(1)
    name_project(simulation.harness, "own", "red")
    simulation.create_pod("own", "cold", "n2", "friend")
    simulation.create_service("own", "web", "friend", "LoadBalancer", 5)
    simulation.run(12)
    users.clear(simulation)
    simulation.run(8)


def nested_life(simulation):
    simulation.create_pod("default", "nested", "n2", "other")
    simulation.run(6)
    users.clear(simulation)
    simulation.run(4)


def egress_life(simulation):
    simulation.kube.add("namespaces", "own")
    annotate_namespace(simulation.harness, "own", "auto")
    simulation.create_pod("own", "cold", "n2", "other")
    simulation.run(6)
    annotate_namespace(simulation.harness, "own", OFFERED)
    simulation.run(3)
    users.clear(simulation)
    simulation.run(6)


class EveryCallTest(unittest.TestCase):
    def fail_each_in_turn(self, fault, is_chosen, share, seed=1, only=None):
        for turn in itertools.count(share, 2):
            calls, hit = itertools.count(), []

            def fault_for(api, method, calls=calls, turn=turn, hit=hit):
                if only in (None, api) and is_chosen(method) and next(calls) == turn:
                    hit.append(method)
                    return fault

            with simulated(self, seed, call=turn) as simulation:
                simulation.fault_for = fault_for
                story = egress_life if simulation.has_egress_ips else life
                story = tenant_life if simulation.has_tenants else story
                (nested_life if simulation.has_nested_node else story)(simulation)
                simulation.settle()
            if not hit:
                self.assertGreater(turn, 50 if seed == 1 else 10)
                return

    def test_the_reply_to_each_even_call_is_lost(self):
        self.fail_each_in_turn(faults.lost_reply, lambda method: True, 0)

    def test_the_reply_to_each_odd_call_is_lost(self):
        self.fail_each_in_turn(faults.lost_reply, lambda method: True, 1)

    def test_each_read_of_neutron_sees_nothing(self):
        for share in (0, 1):
            self.fail_each_in_turn(faults.unseen, "GET".__eq__, share, only="neutron")

    def test_a_crash_follows_each_write(self):
        """One at a read leaves what one after the write before it does."""
        for share in (0, 1):
            self.fail_each_in_turn(
                faults.crash_after, lambda method: method not in ("GET", "WATCH"), share
            )

    def test_a_crash_follows_each_write_for_a_namespace_in_a_tenant_project(self):
        for share in (0, 1):
            self.fail_each_in_turn(
                faults.crash_after, lambda method: method not in ("GET", "WATCH"), share, seed=2
            )

    def test_each_write_for_a_nested_pod_with_an_extra_interface_fails(self):
        for fault, share in itertools.product((faults.lost_reply, faults.crash_after), (0, 1)):
            self.fail_each_in_turn(
                fault, lambda method: method not in ("GET", "WATCH"), share, seed=4
            )

    def test_a_crash_follows_each_write_for_an_outgoing_address(self):
        for share in (0, 1):
            self.fail_each_in_turn(
                faults.crash_after, lambda method: method not in ("GET", "WATCH"), share, seed=7
            )


class RefusedStartTest(unittest.TestCase):
    def refuse_each_in_turn(self, status, apis):
        """The referee judges every write that follows, and then the state at rest."""
        with simulated(self, seed=1) as simulation:
            leader, standby = simulation.processes
            standby.end(seconds_away=10**6)
            simulation.run(15)
            for turn in itertools.count():
                calls = itertools.count()

                def fault_for(api, method, calls=calls, turn=turn):
                    if leader.controller is None and api in apis and next(calls) == turn:
                        return faults.refusal(status)

                leader.end(seconds_away=0)
                simulation.fault_for = fault_for
                self.replace_a_server(simulation, f"server-{turn}")
                if next(calls) <= turn:
                    self.assertGreater(turn, 10)
                    return

    def replace_a_server(self, simulation, name):
        """Its policy must isolate it, and its Service must have left it before its port goes."""
        simulation.create_pod("default", name, "n1", "server")
        simulation.run(5)
        simulation.remove("pods", simulation.find("pods", name))
        simulation.settle()

    def test_each_request_is_forbidden(self):
        self.refuse_each_in_turn(403, ("kube", "neutron", "octavia"))

    def test_each_request_to_the_cloud_is_not_found(self):
        self.refuse_each_in_turn(404, ("neutron", "octavia"))


class RandomMixTest(unittest.TestCase):
    def live(self, seeds):
        for seed in seeds:
            with simulated(self, seed) as simulation:
                self.suffer(simulation, seed)
                self.assert_rests(simulation)
                users.clear(simulation)
                simulation.settle()
                self.assert_policies_leave_nothing(simulation)

    def suffer(self, simulation, seed):
        chance, vandals = simulation.chance, users.Vandals(simulation)
        people = (AdvancedUsers if simulation.has_advanced_users else users.Users)(simulation)
        people = TenantUsers(simulation) if simulation.has_tenants else people
        if simulation.has_egress_ips:
            kind = TenantEgressUsers if simulation.has_tenants else EgressUsers
            people, vandals = kind(simulation), EgressVandals(simulation)
        kinds = faults.ORDERLY + (faults.REORDERING if seed % 2 else ())
        rate, simulation.lag_rate = chance.choice((0.005, 0.02, 0.06)), chance.choice((0, 0.3, 0.7))
        simulation.fault_for = lambda api, method: chance.random() < rate and chance.choice(kinds)
        simulation.octavia.leaks_ports = chance.random() < 0.3
        for _ in range(25):
            (vandals if seed % 4 > 1 and chance.random() < 0.25 else people).change()
            simulation.run(chance.choice((0, 1, 1, 2, 4)))
        simulation.fault_for = lambda api, method: None
        simulation.cloud.disabled.clear()
        simulation.on_second = people.replace_lost_pods
        simulation.settle()

    def assert_rests(self, simulation):
        """After a resync, a change of leader and its first resync."""
        simulation.run(35)
        simulation.settle()
        writes = simulation.referee.writes
        for process in simulation.processes:
            process.end(seconds_away=simulation.seconds_after_crash())
        simulation.run(40)
        self.assertEqual(writes, simulation.referee.writes)

    def assert_policies_leave_nothing(self, simulation):
        """At any other time, the groups that are needed cannot be told without a compiler."""
        simulation.referee.is_guarding = False
        delete_policy(simulation.harness, "server")
        simulation.settle()

    def test_faults_in_order(self):
        self.live(seed for seed in SEEDS if seed % 4 == 0)

    def test_faults_and_late_writes(self):
        self.live(seed for seed in SEEDS if seed % 4 == 1)

    def test_faults_and_vandals(self):
        self.live(seed for seed in SEEDS if seed % 4 == 2)

    def test_faults_late_writes_and_vandals(self):
        self.live(seed for seed in SEEDS if seed % 4 == 3)

    def test_a_project_whose_listings_are_kept_as_if_it_were_large(self):
        self.enterContext(mock.patch.object(FakeNeutron, "has_revisions", True))
        self.enterContext(mock.patch.object(project_listing, "_FEWEST_TO_KEEP", 2))
        self.enterContext(mock.patch.object(project_listing, "_READ_IN_ROTATION", 0))
        self.enterContext(mock.patch.object(revision_tag.reconciler, "_FEWEST_TO_TAG", 2))
        self.enterContext(mock.patch.object(revision_tag.reconciler, "_SECONDS_OF_REST", 0))
        self.live(seed for seed in SEEDS if seed % 20 in (2, 3))
