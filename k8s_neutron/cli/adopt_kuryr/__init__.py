"""k8s-neutron adopt-kuryr: takes over the resources of a Kuryr cluster in place."""

import argparse
import time

from k8s_neutron.cli import leader, plan
from k8s_neutron.cli.adopt_kuryr import guard, takeover
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.report import Report
from k8s_neutron.config.sections import Config


def run(config: Config, args: argparse.Namespace) -> Report:
    connections = Connections(config, args.kubeconfig)
    if args.yes:
        guard.require_no_pod(connections.kube)
        leader.require_none(connections.kube, time.sleep)
    steps = takeover.plan(connections.snapshot, args.save, time.sleep, args.narrow_policies)
    advice = "Now start k8s-neutron-controller, and on each node the daemon and install-cni."
    return plan.show_or_carry_out(
        steps, args, advice, last_check=lambda: guard.require_silence(connections.kube, time.sleep)
    )
