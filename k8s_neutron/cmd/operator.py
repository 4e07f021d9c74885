"""k8s-neutron: the operator's command. Each subcommand imports only what it needs."""

import argparse
import ipaddress
import logging
import sys
from pathlib import Path

from k8s_neutron import __version__
from k8s_neutron.cmd import frame

_NAME = "k8s-neutron"
_BOOTSTRAP_EXAMPLES = """examples:
  k8s-neutron bootstrap --cidr 10.244.0.0/16       a new network for the pods
  k8s-neutron bootstrap --network apps             pods beside the VMs of an existing one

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
    where = bootstrap.add_mutually_exclusive_group()
    where.add_argument(
        "--cidr",
        action="append",
        type=_range,
        help="create a network with this subnet; twice for dual stack "
        "(default: the configured pod_subnet, else 10.244.0.0/16)",
    )
    where.add_argument("--network", help="use this network, by name or id")
    where.add_argument("--subnet", action="append", help="use this subnet; twice for dual stack")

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
    return parser


def _range(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        return ipaddress.ip_network(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}. Write a range like 10.244.0.0/16") from None


def _bootstrap(args: argparse.Namespace) -> None:
    from k8s_neutron.cloud import bootstrap, login, mark, project, session
    from k8s_neutron.config.settings import CloudSettings, KubeSettings, PodSettings
    from k8s_neutron.kube import access, client, cluster

    config = frame.read_config(args)
    frame.start_command_log(config)
    pods, cloud = PodSettings.read(config), CloudSettings.read(config)
    kube = client.KubeClient(access.Access(KubeSettings.read(config)))
    neutron = project.open_neutron(session.Session(login.prepare(cloud)), cloud.project)
    owned = mark.Owned(neutron, cluster.cluster_id(kube), pods.tags)
    wishes = bootstrap.Wishes(args.network, args.subnet or (), args.cidr or ())
    # The line break suits ">>" to a file whose last line lacks one.
    print(f"\n{bootstrap.ensure(owned, wishes, pods)}", end="")


def _install_cni(args: argparse.Namespace) -> None:
    from k8s_neutron.cni.install import install

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    install(args.bin_dir, args.conf_dir, args.python, args.replace_kuryr_cni)
