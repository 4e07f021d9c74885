"""k8s-neutron uninstall: removes what a cluster owns in OpenStack, or what is on this node."""

import argparse
import time

from k8s_neutron.cli import leader, plan
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.report import Report
from k8s_neutron.cli.uninstall import cloud, cluster, node
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.config.sections import Config


def run(config: Config, args: argparse.Namespace) -> Report:
    connections = Connections(config)
    if args.node:
        if args.yes:
            node.require_no_daemon()
        steps = list(node.plan(NodeSettings.read(config), args.bin_dir, args.conf_dir))
        advice = "The program, its unit and its configuration are yours to remove."
    elif args.cluster_id:
        view = connections.cloud(args.cluster_id)
        cloud.require_dead(view)
        steps = cloud.plan(view, connections.settings, time.sleep)
        advice = ""
    else:
        if args.yes:
            leader.require_none(connections.kube, time.sleep)
        steps = [
            *cluster.plan(connections.snapshot),
            *cloud.plan(connections.snapshot.cloud, connections.settings, time.sleep),
        ]
        advice = (
            "Now run uninstall --node on each node, and: kubectl delete -f etc/kubernetes/rbac.yaml"
        )
    return plan.show_or_carry_out(steps, args, advice, is_best_effort=True)
