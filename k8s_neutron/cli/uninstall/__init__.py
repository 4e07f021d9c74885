"""k8s-neutron uninstall: removes what a cluster owns in OpenStack, or what is on this host."""

import argparse
import time
from dataclasses import replace

from k8s_neutron.cli import leader, plan, tenant_projects
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.install.administrator import AdministratorCredentials
from k8s_neutron.cli.install.host import CONTROLLER, DAEMON, Host
from k8s_neutron.cli.report import Report
from k8s_neutron.cli.uninstall import cloud, cluster, installed, node
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.config.sections import Config
from k8s_neutron.kube.client import KubeClient

_REST_OF_HOST = "The package, and any file that you have written, are yours to remove."


def run(config: Config, args: argparse.Namespace) -> Report:
    connections = Connections(config)
    if args.node:
        if args.yes:
            node.require_no_daemon()
        steps = list(node.plan(NodeSettings.read(config), args.bin_dir, args.conf_dir))
        steps += installed.files(Host(), DAEMON)
        advice = _REST_OF_HOST
    elif args.controller:
        steps = installed.files(Host(), CONTROLLER)
        advice = _REST_OF_HOST
    elif args.cluster_id:
        view = connections.cloud(args.cluster_id)
        tenant_projects.add_all_with_a_role(view.owned.tenants, view.neutron.project_id)
        cloud.require_dead(view)
        steps = cloud.plan(view, connections.settings, time.sleep)
        advice = ""
    else:
        if args.kubeconfig:
            connections.kube = KubeClient(AdministratorCredentials(args.kubeconfig))
        if args.yes:
            leader.require_none(connections.kube, time.sleep)
        steps = [
            *cluster.plan(connections.snapshot),
            *cloud.plan(connections.snapshot.cloud, _with_granted_subnets(connections), time.sleep),
        ]
        advice = (
            "Now run uninstall --node on each node, and --controller on each controller's host."
        )
        if args.kubeconfig:
            steps += installed.objects(connections.kube)
        else:
            advice += " Last: k8s-neutron print-file rbac.yaml | kubectl delete -f -"
            advice += ", and the same for network-grants.yaml."
    return plan.show_or_carry_out(steps, args, advice, is_best_effort=True)


def _with_granted_subnets(connections: Connections) -> ControllerSettings:
    """Count the subnets that the controller has connected for grants as offered ones."""
    settings, connected = connections.settings, connections.snapshot.cluster.grants.connected
    offered = (*settings.topology.offered, *connected)
    return replace(settings, topology=replace(settings.topology, offered=offered))
