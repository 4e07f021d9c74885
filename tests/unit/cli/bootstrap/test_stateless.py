"""bootstrap on a cloud whose new security groups are stateless."""

import contextlib
import itertools
import unittest

from k8s_neutron.cli.bootstrap.plan import BootstrapFlags
from k8s_neutron.cloud.mark import Mark
from k8s_neutron.runtime.outcome import Outage, Problem
from tests.fakes.neutron import FakeNeutron
from tests.unit.cli.bootstrap.test_bootstrap import POOLS, run


def stateless_cluster():
    """A pod's port has the group of pods and that of a Service, and both are stateless."""
    cloud = FakeNeutron()
    text = run(cloud)
    cloud.add("security_group", description=str(Mark("one", "service", "uid")))
    for group in cloud.all("security_group"):
        group["stateful"] = False
    ids = sorted(cloud.store["security_group"])
    port = cloud.add("port", description=str(Mark("one", "pod", "uid")), security_groups=ids)
    return cloud, text, port


def state(cloud):
    return {group["id"]: group["stateful"] for group in cloud.all("security_group")}


def admitted(cloud, port):
    groups = (cloud.store["security_group"][group_id] for group_id in port["security_groups"])
    return frozenset(
        rule["remote_ip_prefix"] for group in groups for rule in group["security_group_rules"]
    )


class StatefulBootstrapTest(unittest.TestCase):
    def test_new_groups_are_stateful(self):
        cloud = FakeNeutron()
        cloud.is_stateful = False
        cloud.add("router", name="router")
        run(cloud, BootstrapFlags(pools=POOLS.pools, router="router"))
        self.assertEqual([True, True], list(state(cloud).values()))

    def test_groups_in_use_keep_their_ids_and_rules_wherever_the_run_is_interrupted(self):
        for last in itertools.count():
            cloud, text, port = stateless_cluster()
            ids, usual, writes = list(port["security_groups"]), admitted(cloud, port), []

            def look(method, path, cloud=cloud, port=port, writes=writes, last=last):
                if method != "GET":
                    writes.append(admitted(cloud, port))
                    if len(writes) == last + 1:
                        raise Outage("NeutronUnavailable", "The answer is lost.")

            cloud.after_request = look
            with contextlib.suppress(Outage):
                run(cloud)
            self.assertEqual(text, run(cloud))
            self.assertEqual(dict.fromkeys(ids, True), state(cloud))
            self.assertEqual((ids, {usual}), (port["security_groups"], set(writes)))
            if len(writes) <= last:
                break

    def test_a_port_of_someone_else_is_named_and_left_alone(self):
        cloud, _, port = stateless_cluster()
        vm = cloud.add("port", security_groups=list(port["security_groups"]))
        self.assertRaisesRegex(Problem, vm["id"], run, cloud)
        self.assertEqual(dict.fromkeys(vm["security_groups"], False), state(cloud))
