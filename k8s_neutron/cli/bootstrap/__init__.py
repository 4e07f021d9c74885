"""k8s-neutron bootstrap: creates what a new cluster needs in OpenStack.

The modules plan and checks only read. Each step of the module build looks before it creates, so
a second run finishes what an interrupted run began.
"""

import argparse
import contextlib

from k8s_neutron.cli.bootstrap import build, checks, plan
from k8s_neutron.cli.bootstrap.checks import ClusterFacts
from k8s_neutron.cli.bootstrap.plan import BootstrapFlags
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.config.sections import Config
from k8s_neutron.controller.node_addresses import NodeView
from k8s_neutron.kube import service_ranges
from k8s_neutron.runtime.outcome import BadSetting


def run(config: Config, args: argparse.Namespace) -> None:
    text = ensure(Connections(config), flags_of(args))
    print(f"\n{text}", end="")  # The line break suits ">>" to a file whose last line lacks one.


def flags_of(args: argparse.Namespace) -> BootstrapFlags:
    return BootstrapFlags(
        network=args.network,
        subnets=args.subnet or (),
        ranges=args.cidr or (),
        pools=args.pool or (),
        prefix_length=args.prefix_length,
        offers=args.offer or (),
        node_ranges=args.node_cidr or (),
        router=args.router,
        external_network=args.external_network,
        free_gateway=args.free_gateway,
    )


def ensure(connections: Connections, flags: BootstrapFlags) -> str:
    """Create what is missing, and return the options that name it."""
    settings = connections.settings
    connections.session.scope()  # A wrong login is reported before any other failure.
    cloud = connections.snapshot.cloud
    list_providers = cloud.octavia.providers
    return build.ensure(
        cloud.owned,
        flags,
        settings.pods,
        settings.topology,
        _facts(connections),
        settings.services,
        list_providers,
    )


def check(connections: Connections, flags: BootstrapFlags) -> None:
    """Raise what ensure would raise for wrong flags or overlapping ranges, and create nothing."""
    owned, settings = connections.snapshot.cloud.owned, connections.settings
    wanted = plan.make(owned, flags, settings.pods, settings.topology)
    checks.require_distinct_ranges(owned, wanted, _facts(connections))


def _facts(connections: Connections) -> ClusterFacts:
    settings, kube = connections.settings, connections.kube
    ranges = settings.topology.service_ranges or service_ranges.read(kube)
    return ClusterFacts(ranges, node_addresses(connections.snapshot))


def node_addresses(snapshot: Snapshot) -> dict[str, tuple[str, ...]]:
    """Return the addresses of each Node, without any of pods on an earlier run's networks."""
    nodes = list(snapshot.cluster.nodes.values())
    view = NodeView(snapshot.cluster.nodes.get, lambda: snapshot.topology)
    with contextlib.suppress(BadSetting):  # This run may be about to create what is missing.
        nodes = [view.get(node.uid) or node for node in nodes]
    return {node.name: (*node.addresses, *node.external_addresses) for node in nodes}
