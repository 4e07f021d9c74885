import random
import unittest

from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.lease import LEASES, NAME, Lease
from k8s_neutron.runtime.leader_identity import LeaderIdentity
from k8s_neutron.runtime.outcome import Fatal, Outage, Problem
from tests.fakes.clock import Clock
from tests.fakes.kube import FakeKube

PATH = f"{LEASES}/{NAME}"


def raising(error):
    def refuse(*_):
        raise error

    return refuse


class LeaseTest(unittest.TestCase):
    def setUp(self):
        self.kube, self.clock = FakeKube(), Clock()
        self.first, self.second = self.lease("first"), self.lease("second")
        self.first.renew_or_acquire()
        self.second.renew_or_acquire()

    def lease(self, name):
        return Lease(self.kube, name, self.clock)

    def seconds_until_taken(self, lease):
        began = self.clock.now
        while not lease.is_acquired and self.clock.now < began + 100:
            self.clock.now += lease.pause
            lease.renew_or_acquire()
        return self.clock.now - began

    def test_a_standby_takes_over_after_a_silence_and_the_old_leader_has_stopped_before(self):
        self.first.require()
        self.assertRaises(Outage, self.second.require)
        self.clock.now += 8
        self.assertRaises(Outage, self.first.require)
        self.assertEqual(4, self.seconds_until_taken(self.second))
        self.assertRaisesRegex(Fatal, "second has had the Lease", self.first.renew_or_acquire)

    def test_one_that_gives_way_comes_late_and_lets_a_standby_have_the_lease_after_its_turn(self):
        self.first.give_up()
        self.second.gives_way = True
        self.assertEqual(2.5, self.seconds_until_taken(self.second))
        third, began = self.lease("third"), self.clock.now
        while not third.is_acquired and self.clock.now < began + 200:
            self.clock.now += 0.5
            for lease in (self.second, third):
                lease.renew_or_acquire()
        self.assertEqual(120, self.clock.now - began)
        self.assertRaises(Outage, self.second.require)
        third.give_up()
        self.assertEqual(2.5, self.seconds_until_taken(self.second))

    def test_a_long_break_passes_from_leader_to_leader_until_one_ends_it(self):
        self.first.give_up()
        self.kube.patch(PATH, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
        breaks = []
        for name in ("in-outage", "with-cloud", "later"):
            lease = self.lease(name)
            lease.renew_or_acquire()
            breaks.append(lease.follows_break)
            if name == "with-cloud":
                lease.end_break()
            lease.renew_or_acquire()
            lease.give_up()
        self.assertEqual([True, True, False], breaks)

    def test_one_that_is_given_up_is_taken_at_the_next_look(self):
        self.first.give_up()
        self.first.renew_or_acquire()
        self.assertRaises(Outage, self.first.require)
        self.assertEqual(0.5, self.seconds_until_taken(self.second))

    def test_a_successor_with_the_same_identity_need_not_wait(self):
        (successor := self.lease("first")).renew_or_acquire()
        successor.require()

    def test_a_leader_outlasts_an_outage_of_the_api_server_and_no_standby_uses_it(self):
        self.kube.before_request = raising(Outage("KubernetesUnavailable", "down"))
        self.clock.now += 100
        for candidate in (self.first, self.second):
            self.assertRaises(Outage, candidate.renew_or_acquire)
        self.kube.before_request = lambda *_: None
        for candidate in (self.second, self.first):
            candidate.renew_or_acquire()
        self.assertEqual((True, False), (self.first.allows_writing, self.second.is_acquired))

    def test_one_that_has_slept_through_anothers_term_ends_although_the_lease_is_free(self):
        self.seconds_until_taken(self.second)
        self.second.give_up()
        self.assertRaises(Fatal, self.first.renew_or_acquire)

    def test_a_deleted_lease_is_put_back_by_its_holder(self):
        self.kube.delete(PATH)
        for candidate in (self.second, self.first, self.second):
            candidate.renew_or_acquire()
        self.assertEqual("first", self.kube.objects[PATH]["spec"]["holderIdentity"])
        self.assertFalse(self.second.is_acquired)

    def test_a_refusal_lets_nobody_write(self):
        self.kube.before_request = raising(KubeError(403, "forbidden"))
        for candidate in (self.second, self.lease("newcomer")):
            self.assertRaises(KubeError, candidate.renew_or_acquire)
            self.assertRaises(Outage, candidate.require)
            self.assertFalse(candidate.is_acquired)

    def test_no_history_of_pauses_and_lost_calls_lets_two_write(self):
        leaders = set()
        for seed in range(50):
            chance, self.kube = random.Random(seed), FakeKube()
            leases = {name: self.lease(name) for name in "abc"}

            def suffer(*_, chance=chance, leases=leases):
                self.clock.now += chance.choice((0, 0, 0, 0.5, 3, 13))
                self.assertLessEqual(
                    sum(candidate.allows_writing for candidate in leases.values()), 1
                )
                if chance.random() < 0.1:
                    raise Outage("KubernetesUnavailable", "lost")

            self.kube.before_request = self.kube.after_write = suffer
            for name in chance.choices("abc", k=200):
                try:
                    leases[name].give_up() if chance.random() < 0.02 else leases[
                        name
                    ].renew_or_acquire()
                except Problem as problem:
                    if isinstance(problem, Fatal):
                        leases[name] = self.lease(name)
                leaders |= {(seed, name) for name in leases if leases[name].allows_writing}
        self.assertGreater(len(leaders), 100)


class LeaderIdentityTest(unittest.TestCase):
    def test_the_living_differ_and_a_successor_inherits(self):
        first, second = LeaderIdentity(self.id()[-60:]), LeaderIdentity(self.id()[-60:])
        first.leave()
        third = LeaderIdentity(self.id()[-60:])
        self.addCleanup(second.leave)
        self.addCleanup(third.leave)
        self.assertNotEqual(first.name, second.name)
        self.assertEqual(first.name, third.name)
