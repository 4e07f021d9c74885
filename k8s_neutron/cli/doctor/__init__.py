"""k8s-neutron doctor: checks the cloud, the cluster and this node, and changes nothing.

Only --connectivity creates something: a namespace with a few pods, which it removes again.
"""

import argparse
import os

from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import cloud, cluster, connectivity, node
from k8s_neutron.cli.doctor.connectivity.request import refuse_flags
from k8s_neutron.cli.doctor.findings import Checklist
from k8s_neutron.cli.report import Report
from k8s_neutron.cni import relay
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.sections import Config


def run(config: Config, args: argparse.Namespace) -> Report:
    if args.connectivity:
        return connectivity.run(config, args)
    refuse_flags(args)
    connections, checklist = Connections(config), Checklist()
    scopes = args.scopes or _default_scopes(config)
    if "cluster" in scopes:
        cluster.examine(checklist, connections)
    if "cloud" in scopes:
        cloud.examine(checklist, connections)
    if "node" in scopes:
        node.examine(checklist, connections, args.bin_dir, args.conf_dir)
    return checklist.report()


def _default_scopes(config: Config) -> list[str]:
    """Return what this host can check. Only a controller's host has the cloud's credentials."""
    has_daemon = os.access(relay.SOCKET, os.F_OK)
    login_is_configured = CloudSettings.read(config).has_login
    login_is_exported = "OS_CLOUD" in os.environ or "OS_AUTH_URL" in os.environ
    if login_is_configured and has_daemon:
        return ["cloud", "cluster", "node"]
    if login_is_configured or (login_is_exported and not has_daemon):
        return ["cloud", "cluster"]
    return ["node"]
