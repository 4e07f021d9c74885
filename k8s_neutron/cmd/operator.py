"""k8s-neutron: the operator's command. Each subcommand imports only what it needs."""

import argparse
import ipaddress
import logging
import re
import sys
from pathlib import Path
from typing import Any

from k8s_neutron import __version__
from k8s_neutron.cmd import frame

_NAME = "k8s-neutron"
_BOOTSTRAP_EXAMPLES = """examples:
  k8s-neutron bootstrap --pool 10.244.0.0/16 --pool fd00:244::/48
      a network for each namespace, dual stack, with a router, nodes' ports and Services
  k8s-neutron bootstrap --offer apps
      let namespaces join the VMs of an existing network
  k8s-neutron bootstrap --network apps --router edge
      all pods on one existing network, behind an existing router

Add the output to /etc/k8s-neutron/k8s-neutron.conf. A second run changes nothing."""


def main() -> None:
    args = _parser().parse_args()
    frame.run(_NAME, lambda: args.run(args))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    frame.add_config_flags(parser)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "create what a new cluster needs in OpenStack, and print its configuration"
    bootstrap = commands.add_parser(
        "bootstrap",
        help=summary,
        description=summary,
        epilog=_BOOTSTRAP_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    bootstrap.set_defaults(run=_bootstrap)
    frame.add_config_flags(bootstrap, unset=argparse.SUPPRESS)
    _add_bootstrap_flags(bootstrap)

    summary = "show what OpenStack holds for objects that the cluster lacks"
    collect = commands.add_parser("gc", help=summary, description=summary, allow_abbrev=False)
    collect.set_defaults(run=_gc)
    frame.add_config_flags(collect, unset=argparse.SUPPRESS)
    text = "have it deleted, even if collection is halted, and wait for that"
    collect.add_argument("--delete", action="store_true", help=text)

    summary = "put the CNI executable and its configuration on this node"
    install = commands.add_parser(
        "install-cni", help=summary, description=summary, allow_abbrev=False
    )
    install.set_defaults(run=_install_cni)
    for flag, default, text in (
        ("--bin-dir", "/opt/cni/bin", "for the executable"),
        ("--conf-dir", "/etc/cni/net.d", "for the configuration"),
        ("--python", sys.executable, "the executable's interpreter"),
    ):
        text += " (default: %(default)s)"
        install.add_argument(flag, type=Path, default=default, metavar="PATH", help=text)
    install.add_argument(
        "--replace-kuryr-cni", action="store_true", help="overwrite Kuryr's own kuryr-cni"
    )
    text = "also install the executable ovs, for Multus; it replaces that of ovs-cni"
    install.add_argument("--ovs", action="store_true", help=text)
    text = "install nothing but that, beside another CNI"
    install.add_argument("--only-ovs", action="store_true", help=text)
    return parser


def _add_bootstrap_flags(bootstrap: argparse.ArgumentParser) -> None:
    ranges: dict[str, Any] = {"action": "append", "type": _range, "metavar": "RANGE"}
    text = "by default as configured, or as an earlier run had it, else --cidr 10.244.0.0/16"
    where = bootstrap.add_argument_group("where pods go", text).add_mutually_exclusive_group()
    text = "a network for each namespace, from this range; again for IPv6, or to add a range"
    where.add_argument("--pool", help=text, **ranges)
    where.add_argument("--cidr", help="one new network for all; twice for dual stack", **ranges)
    where.add_argument("--network", help="one existing network for all, by name or id")
    where.add_argument(
        "--subnet", action="append", help="one existing subnet; twice for dual stack"
    )

    text = "--pool, or any of these but the last two, also sets up a router, nodes and Services"
    routing = bootstrap.add_argument_group("routing", text)
    text = "the router's way out (default: the cloud's only external network)"
    routing.add_argument("--external-network", metavar="NETWORK", help=text)
    routing.add_argument("--router", help="use this router, and create none")
    text = "let namespaces choose this subnet or network, and connect it; may be repeated"
    routing.add_argument("--offer", action="append", metavar="SUBNET", help=text)
    text = "the nodes' subnet (default: 10.243.0.0/20, and a unique local /64)"
    routing.add_argument("--node-cidr", help=text, **ranges)
    text = "whether the router becomes the gateway of an existing subnet where no port is"
    routing.add_argument("--free-gateway", choices=("take", "leave"), help=text)
    text = "of a namespace's IPv4 subnets, from 8 to 29 (default: 24)"
    routing.add_argument("--prefix-length", type=_prefix_length, metavar="N", help=text)


def _prefix_length(text: str) -> int:
    if not re.fullmatch(r"/?[0-9]{1,2}", text) or not 8 <= int(text.lstrip("/")) <= 29:
        raise argparse.ArgumentTypeError("write a number from 8 to 29")
    return int(text.lstrip("/"))


def _range(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        return ipaddress.ip_network(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}. Write a range like 10.244.0.0/16") from None


def _bootstrap(args: argparse.Namespace) -> None:
    from k8s_neutron.cloud import login, mark, octavia, project, session
    from k8s_neutron.cloud.bootstrap import build, checks, plan
    from k8s_neutron.config.services import ServiceSettings
    from k8s_neutron.config.settings import CloudSettings, KubeSettings, PodSettings
    from k8s_neutron.config.topology import TopologySettings
    from k8s_neutron.kube import access, client, cluster

    config = frame.read_config(args)
    frame.start_command_log(config)
    pods, cloud = PodSettings.read(config), CloudSettings.read(config)
    given, for_services = TopologySettings.read(config), ServiceSettings.read(config)
    kube = client.KubeClient(access.Access(KubeSettings.read(config)))
    transport = session.Session(login.prepare(cloud))
    neutron = project.open_neutron(transport, cloud.project)
    owned = mark.Owned(neutron, cluster.cluster_id(kube), pods.tags)
    wishes = plan.Wishes(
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
    services = given.service_ranges or cluster.service_ranges(kube)
    facts = checks.ClusterFacts(services, cluster.node_addresses(kube))
    list_providers = octavia.Octavia(transport, neutron.project_name).providers
    text = build.ensure(owned, wishes, pods, given, facts, for_services, list_providers)
    print(f"\n{text}", end="")  # The line break suits ">>" to a file whose last line lacks one.


def _gc(args: argparse.Namespace) -> None:
    from k8s_neutron.cmd import gc

    config = frame.read_config(args)
    frame.start_command_log(config)
    for chatty in ("k8s_neutron.handlers", "k8s_neutron.runtime"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    gc.run(config, args.delete)


def _install_cni(args: argparse.Namespace) -> None:
    from k8s_neutron.cni.install import install, install_ovs

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if args.ovs or args.only_ovs:
        install_ovs(args.bin_dir)
    if not args.only_ovs:
        install(args.bin_dir, args.conf_dir, args.python, args.replace_kuryr_cni)
