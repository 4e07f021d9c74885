"""A request that is refused at the start never turns a protection off."""

import itertools
import unittest

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.runtime.outcome import Problem
from tests.unit.handlers.network_policy.world import PolicyWorld

OUTSIDER = "203.0.113.9"


class RefusedStartTest(unittest.TestCase):
    def test_each_refused_list_of_kubernetes_ends_the_start(self):
        world = PolicyWorld()
        kinds = "pods nodes namespaces configmaps networkpolicies services endpointslices"
        for kind in (*kinds.split(), "ingresses", "ingressclasses"):

            def refuse(method, path, query, kind=kind):
                if path.endswith(f"/{kind}"):
                    raise KubeError(403, f"No {kind}.")

            world.kube.before_request = refuse
            self.assertRaisesRegex(KubeError, f"No {kind}", world.restart)

    def test_whichever_request_neutron_refuses_a_new_pod_is_isolated(self):
        for status in (403, 404):
            for turn in itertools.count():
                world, requests = PolicyWorld(), itertools.count()
                world.put_policy("deny", podSelector={}, policyTypes=["Ingress"])
                world.start("old")

                def refuse(*_, requests=requests, turn=turn, status=status):
                    if next(requests) == turn:
                        raise CloudError(status, "", "Refused.")

                world.cloud.before_request = refuse
                try:
                    world.restart()
                except Problem:
                    world.restart()
                world.cloud.before_request = lambda *_: None
                world.start("new")
                self.assertFalse(world.passes("new", INGRESS, OUTSIDER), (status, turn))
                if next(requests) <= turn:
                    self.assertGreater(turn, 5)
                    break
