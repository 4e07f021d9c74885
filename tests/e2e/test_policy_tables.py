"""Every pod to every pod and Service, against the definition of NetworkPolicy.

Each table has several cases, from the families of Kubernetes' conformance suite.
"""

import copy
import statistics
from ipaddress import ip_network

from tests.e2e.case import ADDRESS_GROUPS, thorough
from tests.e2e.grid import NAMESPACES, RANDOM_TABLES, GridTest, X, Y, Z
from tests.e2e.policy import block, namespaces, on, pods, rule, spec
from tests.policies.chance import Chance

A, B, C = (pods(pod=name) for name in "abc")
EVERY = pods()


def expression(field, key, operator, *values):
    return {field: {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}}


class TableTest(GridTest):
    def check(self, *cases):
        """Each is a namespace and a spec. Later tables edit the policies of earlier ones."""
        self.grid.set_policies({(ns, f"p{n}"): spec for n, (ns, spec) in enumerate(cases)})
        self.check_again()

    def check_again(self):
        table = self.grid.table()
        self.assertEqual({True, False}, set(table.values()))
        self.assert_probes(table)

    def test_written_cases(self):
        for case in (
            self.denial,
            self.selectors,
            self.labels,
            self.ports,
            self.egress,
            self.blocks,
        ):
            with self.subTest(case.__name__):
                case()

    @thorough
    def test_written_cases_with_address_groups(self):
        self.configure("controller", ADDRESS_GROUPS)
        self.test_written_cases()

    def denial(self):
        self.check(
            (X, spec(EVERY, ingress=[])),
            (X, spec(B, ingress=[rule()])),
            (Y, spec(A, ingress=[])),
            (Y, spec(A, egress=[])),
            (Z, spec(A, ingress=[rule(pods(pod="nobody"))])),
            (Z, spec(B, ingress=[rule(on(80, "SCTP"))])),
        )

    def selectors(self):
        self.check(
            (X, spec(A, ingress=[rule(B)])),
            (X, spec(B, ingress=[rule(namespaces(role="b"))])),
            (X, spec(C, ingress=[rule(namespaces(role="b") | A)])),
            (Y, spec(A, ingress=[rule(namespaces(role="c"), B)])),
            (Y, spec(B, ingress=[rule(expression("namespaceSelector", "role", "NotIn", "a") | C)])),
            (
                Z,
                spec(
                    A,
                    ingress=[rule(namespaces() | expression("podSelector", "pod", "In", "a", "c"))],
                ),
            ),
            (Z, spec(expression("podSelector", "pod", "DoesNotExist"), ingress=[rule(EVERY)])),
        )

    def labels(self):
        grid = self.grid
        grid.label_pod(grid.pod(X, "a"), {"pod": "b"})
        grid.label_pod(grid.pod(Z, "c"), {})
        grid.label_namespace(Z, {"role": "b"})
        self.check_again()
        for namespace, name in ((X, "a"), (Z, "c")):
            grid.label_pod(grid.pod(namespace, name), {"pod": name})
        grid.label_namespace(Z, {"role": "c"})

    def ports(self):
        self.check(
            (X, spec(A, ingress=[rule(on(81), on(80, "UDP"))])),
            (X, spec(A, ingress=[rule(namespaces(role="b"), on(80))])),
            (X, spec(B, ingress=[rule(on(protocol="UDP"))])),
            (Y, spec(EVERY, ingress=[rule(on("web")), rule(EVERY, on("dns", "UDP"), on("dns"))])),
            (Z, spec(A, ingress=[rule(on(70, endPort=80), on(81, "UDP", endPort=90))])),
        )

    def egress(self):
        self.check(
            (X, spec(A, egress=[rule(namespaces(role="b") | B, on(80))])),
            (X, spec(A, egress=[rule(EVERY)])),
            (X, spec(B, egress=[rule(on("web"))])),
            (Y, spec(B, ingress=[rule(namespaces() | A)], egress=[rule()])),
            (Z, spec(A, egress=[rule(on(8080), on(81, "UDP"))])),
        )

    def blocks(self):
        (a, a6), (b, _), (c, _) = (self.grid.pod(Y, name).addresses for name in "abc")
        shared, shared6 = (str(ip_network(cidr, strict=False)) for cidr in (f"{a}/22", f"{a6}/64"))
        self.check(
            (X, spec(A, ingress=[rule(block(shared, f"{a}/32", f"{b}/32"), block(f"{a6}/128"))])),
            (
                X,
                spec(
                    B, egress=[rule(block("0.0.0.0/0", shared), block(f"{c}/32"), block(shared6))]
                ),
            ),
            (Y, spec(C, ingress=[rule(block("0.0.0.0/0", shared), A)])),
        )

    @thorough
    def test_random_cases(self):
        grid = self.grid
        for seed in range(RANDOM_TABLES):
            chance = Chance(seed)
            chance.addresses = [address for pod in grid.pods for address in pod.addresses]
            for pod in grid.pods:
                grid.label_pod(pod, chance.labels())
            for name in NAMESPACES:
                grid.label_namespace(name, chance.labels())
            drawn = ([(namespace, chance.policy()) for namespace in NAMESPACES] for _ in range(100))
            with self.subTest(seed):
                self.check(*next(filter(self.forbids_much, drawn)))

    def forbids_much(self, cases):
        trial = copy.copy(self.grid)
        trial.policies = {(namespace, ""): spec for namespace, spec in cases}
        return statistics.mean(trial.table().values()) < 0.75
