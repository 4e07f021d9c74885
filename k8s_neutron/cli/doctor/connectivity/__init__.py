"""k8s-neutron doctor --connectivity: starts a few pods, and checks the network with packets."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from k8s_neutron.cli import leader
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor.connectivity import access, nodes, traffic
from k8s_neutron.cli.doctor.connectivity.manifests import PodMaker
from k8s_neutron.cli.doctor.connectivity.namespace import ProbeNamespace
from k8s_neutron.cli.doctor.connectivity.outside import GatewayLookup, OutsideTargets
from k8s_neutron.cli.doctor.connectivity.policy import PolicyTrial
from k8s_neutron.cli.doctor.connectivity.request import ConnectivityRequest
from k8s_neutron.cli.doctor.connectivity.timer import RunTimer
from k8s_neutron.cli.doctor.connectivity.traffic import Observations, TrafficRun
from k8s_neutron.cli.doctor.connectivity.verdicts import TrafficVerdicts
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, Checklist, Finding, Findings
from k8s_neutron.cli.report import Report, counted
from k8s_neutron.config.sections import Config
from k8s_neutron.kube.client import Kube

_GATEWAY_SHARE = 0.1  # Of --timeout, once the servers run.


def run(config: Config, args: argparse.Namespace) -> Report:
    request = ConnectivityRequest.read(args)
    kube, timer = access.open_kube(config, args.kubeconfig), RunTimer(request.seconds)
    router = config.options.namespace_subnet.pod_router
    gateways = GatewayLookup(lambda: Connections(config).neutron, router)
    return ConnectivityRun(kube, request, timer, gateways).report()


class ConnectivityRun:
    """Makes the checks in order, and removes what they have created, however they end."""

    def __init__(
        self, kube: Kube, request: ConnectivityRequest, timer: RunTimer, gateways: GatewayLookup
    ) -> None:
        self._kube = kube
        self._request = request
        self._timer = timer
        self._gateways = gateways
        self._namespace = ProbeNamespace(kube, timer, request.is_kept)
        self._checklist = Checklist()
        self._seen = Observations(outside=OutsideTargets(request.outside))
        self._failed: str | None = None  # The check without which no later one can be made.

    def report(self) -> Report:
        with self._timer.deferring_signals():
            try:
                self._check_prerequisites()
                self._check_with_pods()
            except BaseException:
                self._namespace.abandon()
                raise
            if self._namespace.may_exist:
                self._checklist.check("cleanup", self._namespace.clean_up)
        report = self._checklist.report()
        skipped = {row["check"] for row in report.sections["checks"] if row["result"] == SKIP}
        if not skipped:
            return report
        return replace(
            report, summary=f"{report.summary} {counted(len(skipped), 'check')} skipped."
        )

    def _check(self, name: str, find: Callable[[], Findings]) -> bool:
        return self._checklist.check(name, find, self._failed)

    def _check_prerequisites(self) -> None:
        for name, find in (
            ("rights", lambda: access.check_rights(self._kube, self._namespace.name)),
            ("controller", self._check_controller),
            ("nodes", self._choose_nodes),
        ):
            has_passed = self._check(name, find)
            if not has_passed and not self._seen.nodes:
                self._failed = self._failed or name

    def _check_with_pods(self) -> None:
        namespace, timer, seen = self._namespace, self._timer, self._seen
        maker = PodMaker(self._request.image, namespace.lifetime)
        pods = TrafficRun(namespace, maker, timer, seen)
        needs_gateways = not (self._failed or self._request.outside)
        if needs_gateways:
            self._gateways.start()
        self._check("pods", pods.start_servers)
        if not seen.servers:  # If only some have started, the checks go on with those.
            self._failed = self._failed or "pods"
        elif needs_gateways:
            timer.wait(self._gateways.is_done, _GATEWAY_SHARE)
            seen.outside = self._gateways.targets
        self._check("clients", pods.run_clients)
        self._check("probes", pods.check_readiness)
        if not seen.results:
            self._failed = self._failed or "clients"
        self._judge_traffic()
        self._check("policy", PolicyTrial(namespace, maker, timer, seen).check)

    def _judge_traffic(self) -> None:
        seen = self._seen
        verdicts = TrafficVerdicts(self._namespace, seen)
        for name, judge in (
            (traffic.SAME_NODE, verdicts.same_node),
            (traffic.CROSS_NODE, verdicts.cross_node),
            (traffic.MTU, verdicts.mtu),
            (traffic.SERVICE, verdicts.service),
        ):
            for family in [0] if self._failed else seen.families:
                self._check(name, partial(judge, family))
        self._check(traffic.DNS, verdicts.dns)
        self._check(traffic.API, verdicts.api)
        self._check(traffic.KUBELET, verdicts.kubelet)
        if self._failed or not seen.outside.endpoints:
            self._check(traffic.OUTSIDE, verdicts.no_outside)
            return
        for address, port in seen.outside.endpoints:
            self._check(traffic.OUTSIDE, partial(verdicts.outside, address, port))

    def _check_controller(self) -> Findings:
        if name := leader.live_leader(self._kube):
            yield Finding(OK, f"The leader is {name}.")
        else:
            fix = "Start k8s-neutron-controller, and see its log."
            yield Finding(FAIL, f"No controller renews the Lease, so no pod can start. {fix}")

    def _choose_nodes(self) -> Findings:
        self._seen.nodes, findings = nodes.choose(self._kube, self._request.nodes)
        return findings
