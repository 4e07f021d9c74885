"""A request that is refused at the start never turns a protection off."""

import itertools
import unittest

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.runtime.outcome import Problem
from tests.unit.harness import Harness
from tests.unit.harness.pods import start_labelled_pods
from tests.unit.harness.policies import put_policy
from tests.unit.harness.security_groups import passes

OUTSIDER = "203.0.113.9"


class RefusedStartTest(unittest.TestCase):
    def test_each_refused_list_of_kubernetes_ends_the_start(self):
        harness = Harness(services=True, policies=True)
        kinds = "pods nodes namespaces configmaps networkpolicies services endpointslices"
        for kind in (*kinds.split(), "ingresses", "ingressclasses"):

            def refuse(method, path, query, kind=kind):
                if path.endswith(f"/{kind}"):
                    raise KubeError(403, f"No {kind}.")

            harness.kube.before_request = refuse
            self.assertRaisesRegex(KubeError, f"No {kind}", harness.restart)

    def test_whichever_request_neutron_refuses_a_new_pod_is_isolated(self):
        for status in (403, 404):
            for turn in itertools.count():
                harness, requests = Harness(services=True, policies=True), itertools.count()
                put_policy(harness, "deny", podSelector={}, policyTypes=["Ingress"])
                start_labelled_pods(harness, "old")

                def refuse(*_, requests=requests, turn=turn, status=status):
                    if next(requests) == turn:
                        raise CloudError(status, "", "Refused.")

                harness.cloud.before_request = refuse
                try:
                    harness.restart()
                except Problem:
                    harness.restart()
                harness.cloud.before_request = lambda *_: None
                start_labelled_pods(harness, "new")
                self.assertFalse(passes(harness, "new", INGRESS, OUTSIDER), (status, turn))
                if next(requests) <= turn:
                    self.assertGreater(turn, 5)
                    break
