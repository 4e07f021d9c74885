"""k8s-neutron bootstrap"""

import argparse

from k8s_neutron.cli.bootstrap import build, checks, plan
from k8s_neutron.cli.connections import Connections
from k8s_neutron.config.loader import Config
from k8s_neutron.kube import cluster


def bootstrap(config: Config, args: argparse.Namespace) -> None:
    ways = Connections(config)
    given, kube = ways.settings, ways.kube
    ways.session.scope()  # A wrong login shows first.
    cloud = ways.snapshot.cloud
    wishes = plan.BootstrapFlags(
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
    services = given.topology.service_ranges or cluster.service_ranges(kube)
    facts = checks.ClusterFacts(services, cluster.node_addresses(kube))
    providers = cloud.octavia.providers
    text = build.ensure(
        cloud.owned, wishes, given.pods, given.topology, facts, given.services, providers
    )
    print(f"\n{text}", end="")  # The line break suits ">>" to a file whose last line lacks one.
