"""Defines the subcommands of k8s-neutron, with their flags and their help."""

import argparse
import ipaddress
import re
import sys
import uuid
from pathlib import Path
from typing import Any

from k8s_neutron import __version__
from k8s_neutron.cmd import drops_flags, frame, install_flags, prepare_cloud_flags, question_flags

SCOPES = "cloud", "cluster", "node"
WITHOUT_CONFIG = "install-cni", "prepare-cloud", "print-file"  # These read no configuration.
_EXIT_STATUS = """exit status: 0 for success, 1 for a failure, 2 for wrong flags, and 3 where
the answer is no: a failed check, a wait, a blocked connection, an unknown name, a refused plan"""
Commands = dict[str, tuple[Any, ...]]
# Each command has a summary, and then examples with what they do.
COMMANDS: Commands = {
    "install": (
        "set up the controller or the daemon on this host, under systemd; also after an upgrade",
        ("install controller --clouds-yaml clouds.yaml", "RBAC, bootstrap, configuration and unit"),
        ("install node", "the daemon and the CNI files, with the kubelet's credentials"),
        ("install node --nested --dry-run", "show what that would do on a VM"),
    ),
    "doctor": (
        "check a cloud, a cluster or a node, before or after installing",
        ("doctor", "all that this host's configuration reaches"),
        ("doctor node -f json", "this node, for a script"),
        ("doctor --connectivity --kubeconfig admin.conf", "start a few pods, and send packets"),
    ),
    "prepare-cloud": (
        "for the cloud's administrator: a project, a user, its credential, and all quotas",
        (
            "prepare-cloud --nodes 10 --namespaces 100 --pods 800 --services 150",
            "print the openstack commands",
        ),
        (
            "prepare-cloud --nodes 10 --namespaces 100 --pods 800 --services 150 --apply",
            "make the changes, and write clouds.yaml; again to grow",
        ),
    ),
    "bootstrap": (
        "create what a new cluster needs in OpenStack, and print the options to add",
        (
            "bootstrap --pool 10.244.0.0/16 --pool fd00:244::/48",
            "a network for each namespace, dual stack, with a router, nodes' ports and Services",
        ),
        ("bootstrap --offer apps", "let namespaces join the VMs of an existing network"),
        ("bootstrap --network apps --router edge", "all pods on one network, behind one router"),
    ),
    "init-controller": (
        "in a controller's pod: wait for the daemons' upgrade, and bootstrap once for all pods",
        ("init-controller --output 10-bootstrap.conf --router edge", "as the Helm chart does"),
    ),
    "install-cni": (
        "put the CNI executable and its configuration on this node",
        ("install-cni", "where containerd and CRI-O look for them"),
        ("install-cni --replace-kuryr-cni", "after adopt-kuryr"),
    ),
    "print-file": (
        "print a manifest, a unit or another file that comes with the package",
        ("print-file", "list them"),
        ("print-file ingress.yaml", "for kubectl apply -f -"),
    ),
    "status": (
        "show the leader, nodes, pools and quotas, and all that is waiting, with why",
        ("status", "for people"),
        ("status -f json", "for a script"),
    ),
    "show": (
        "map an object to its OpenStack resources, or an address or an id to its object",
        ("show pod shop/web-0", "its port, network and security groups"),
        ("show service web -n shop", "what pods translate it to, and its load balancer"),
        ("show policy shop/web", "its rules, and the pods that each peer matches"),
        ("show node n1", "the ports that it opens to pods"),
        ("show 10.244.1.7", "who has this address; ids, MACs and tap devices work too"),
    ),
    "trace": (
        "say whether a connection passes, hop by hop, and what decides",
        ("trace pod/shop/web-0 service/shop/db:5432", "through a Service to each backend"),
        ("trace deployment/shop/web db.shop.svc:5432", "from each pod, by a DNS name"),
        ("trace pod/shop/web-0 node/n1:10250", "to a node's open port"),
        ("trace vm/legacy pod/shop/web-0", "a ping from a VM"),
        ("trace pod/shop/web-0 10.96.0.10:53 --protocol udp", "to an address"),
    ),
    "drops": (
        "on a node: print the packets that security groups drop at its pods, and why",
        ("drops pod shop/web-0", "until Ctrl-C"),
        ("drops namespace shop --seconds 60 -f json", "at all its pods here, for a script"),
    ),
    "wait": (
        "wait until policies are in force as they now stand, or say why they are not",
        ("wait policy/web -n shop", "one NetworkPolicy"),
        ("wait policies -n shop --timeout 300", "all of a namespace"),
        ("wait clusterpolicy/tenants", "a ClusterNetworkPolicy"),
    ),
    "topology": (
        "draw routers, networks, nodes, pods, VMs and load balancers as an SVG",
        ("topology -o cluster.svg", "for a browser"),
        ("topology -f json", "the same facts, for a script"),
    ),
    "gc": (
        "show what OpenStack holds for objects that the cluster lacks",
        ("gc", "show it"),
        ("gc --delete", "have it deleted"),
    ),
    "adopt-kuryr": (
        "take over a Kuryr cluster's ports, networks and load balancers in place",
        ("adopt-kuryr --config-file kuryr.conf --kubeconfig admin.conf", "show the plan"),
        ("adopt-kuryr --config-file kuryr.conf --kubeconfig admin.conf --yes", "carry it out"),
    ),
    "uninstall": (
        "remove all that this cluster owns in OpenStack, or on this host",
        ("uninstall", "show what would go"),
        ("uninstall --yes", "remove it from OpenStack"),
        ("uninstall --node --yes", "remove it from this node"),
        ("uninstall --controller --yes", "remove this host's controller, and nothing in OpenStack"),
    ),
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="k8s-neutron", allow_abbrev=False)
    top.add_argument("--version", action="version", version=__version__)
    frame.add_config_flags(top)
    parsers = add_commands(top, COMMANDS)
    for name, command in parsers.items():
        if name not in ("install", *WITHOUT_CONFIG):
            frame.add_config_flags(command, unset=argparse.SUPPRESS)
        if name not in ("bootstrap", "init-controller", "install", *WITHOUT_CONFIG):
            add_format_flag(command, "svg" if name == "topology" else "table")
    question_flags.add_to(parsers, namespace="default")
    _add_bootstrap_flags(parsers["bootstrap"])
    _add_init_flags(parsers["init-controller"])
    prepare_cloud_flags.add_to(parsers["prepare-cloud"])
    install_controller, install_node = install_flags.add_to(parsers["install"])
    _add_bootstrap_flags(install_controller, default="--pool")
    _add_directory_flags(install_node)
    _add_node_flags(parsers)
    _add_read_only_flags(parsers)
    _add_connectivity_flags(parsers["doctor"])
    drops_flags.add_to(parsers["drops"])
    _add_change_flags(parsers)
    return top


def add_commands(
    top: argparse.ArgumentParser, commands: Commands
) -> dict[str, argparse.ArgumentParser]:
    """Add the subcommands with their help, and return their parsers by name."""
    top.epilog = f"{_EXIT_STATUS}\n\nFor examples: {top.prog} COMMAND --help"
    top.formatter_class = argparse.RawDescriptionHelpFormatter
    subparsers = top.add_subparsers(required=True, metavar="COMMAND", dest="command")
    parsers = {}
    for name, (summary, *examples) in commands.items():
        shown = "".join(f"\n  {top.prog} {line}\n      {what}" for line, what in examples)
        parsers[name] = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"examples:{shown}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
    return parsers


def add_format_flag(command: argparse.ArgumentParser, usual: str) -> None:
    text = "default: %(default)s"
    command.add_argument("-f", "--format", choices=(usual, "json"), default=usual, help=text)


def _add_init_flags(init: argparse.ArgumentParser) -> None:
    text = "write the options that bootstrap has chosen to this file"
    init.add_argument("--output", type=Path, required=True, metavar="PATH", help=text)
    text = "if this image is new to the cluster, first wait until all daemons are ready with it"
    init.add_argument("--await-daemons", metavar="IMAGE", help=text)
    text = "write only what earlier runs have chosen, and create nothing"
    init.add_argument("--no-bootstrap", action="store_true", help=text)
    _add_bootstrap_flags(init)


def _add_directory_flags(command: argparse.ArgumentParser) -> None:
    for flag, what in (("--bin-dir", "executable"), ("--conf-dir", "configuration")):
        text = f"the directory of the CNI {what} (default: as containerd or CRI-O has it)"
        command.add_argument(flag, type=Path, metavar="PATH", help=text)


def _add_node_flags(parsers: dict[str, argparse.ArgumentParser]) -> None:
    for name in ("install-cni", "doctor", "uninstall"):
        _add_directory_flags(parsers[name])
    text = "the executable's interpreter (default: %(default)s)"
    parsers["install-cni"].add_argument(
        "--python", type=Path, default=sys.executable, metavar="PATH", help=text
    )
    for flag, text in (
        ("--replace-kuryr-cni", "overwrite Kuryr's own kuryr-cni"),
        ("--ovs", "also install the executable ovs, for Multus; it replaces that of ovs-cni"),
        ("--only-ovs", "install only the executable ovs, beside another CNI"),
    ):
        parsers["install-cni"].add_argument(flag, action="store_true", help=text)


def _add_read_only_flags(parsers: dict[str, argparse.ArgumentParser]) -> None:
    text = "any of cloud, cluster and node (default: what this host has)"
    parsers["doctor"].add_argument("scopes", nargs="*", type=_scope, metavar="SCOPE", help=text)
    parsers["print-file"].add_argument("name", nargs="?", metavar="NAME", help="such as rbac.yaml")
    text = "write to this file, and not to the standard output"
    parsers["topology"].add_argument("-o", "--output", type=Path, metavar="PATH", help=text)


def _add_connectivity_flags(doctor: argparse.ArgumentParser) -> None:
    group = doctor.add_argument_group("checks with packets")
    text = "in place of the other checks, start a few pods, send packets, and remove the pods"
    group.add_argument("--connectivity", action="store_true", help=text)
    text = "an administrator's kubeconfig (default: as kubectl finds it)"
    group.add_argument("--kubeconfig", type=Path, metavar="PATH", help=text)
    group.add_argument("--image", help="the pods' busybox image (default: busybox)")
    text = "use this node, even if it is tainted; may be repeated (default: up to 3 nodes)"
    group.add_argument("--node", action="append", metavar="NAME", help=text)
    text = "an outside TCP server; may be repeated (default: the external subnets' gateways)"
    group.add_argument("--outside", action="append", metavar="ADDRESS:PORT", help=text)
    text = "the time for all checks, without the cleanup (default: 300)"
    group.add_argument("--timeout", type=int, metavar="SECONDS", help=text)
    text = "leave the pods running for an hour, for trace"
    group.add_argument("--keep", action="store_true", default=None, help=text)


def _add_change_flags(parsers: dict[str, argparse.ArgumentParser]) -> None:
    text = "have the listed resources deleted, even if garbage collection is halted, and wait"
    parsers["gc"].add_argument("--delete", action="store_true", help=text)
    for name in ("adopt-kuryr", "uninstall"):
        parsers[name].add_argument("--yes", action="store_true", help="carry out the plan")
    adopt = parsers["adopt-kuryr"]
    text = "the administrator's kubeconfig, in place of the configured credentials"
    adopt.add_argument("--kubeconfig", type=Path, metavar="PATH", help=text)
    text = "the file for Kuryr's records (default: %(default)s)"
    adopt.add_argument("--save", type=Path, default="kuryr-records.json", metavar="PATH", help=text)
    text = "accept that policies no longer admit all nodes and amphoras, as Kuryr's groups do"
    adopt.add_argument("--narrow-policies", action="store_true", help=text)
    which = parsers["uninstall"].add_mutually_exclusive_group()
    which.add_argument("--node", action="store_true", help="remove this node's devices and files")
    text = "remove what install controller has written on this host"
    which.add_argument("--controller", action="store_true", help=text)
    text = "an administrator's kubeconfig, to delete the objects of rbac.yaml too"
    which.add_argument("--kubeconfig", type=Path, metavar="PATH", help=text)
    text = "for a cluster that is gone: the UID in the descriptions of its resources"
    which.add_argument("--cluster-id", type=_uid, metavar="UID", help=text)


def _scope(text: str) -> str:
    if text not in SCOPES:
        raise argparse.ArgumentTypeError(f"write any of: {', '.join(SCOPES)}")
    return text


def _uid(text: str) -> str:
    try:
        return str(uuid.UUID(text.strip().removeprefix("cluster=")))
    except ValueError:
        fix = "Write what follows cluster= in the description of one of its ports"
        raise argparse.ArgumentTypeError(f"that is no UID. {fix}") from None


def _add_bootstrap_flags(bootstrap: argparse.ArgumentParser, default: str = "--cidr") -> None:
    ranges: dict[str, Any] = {"action": "append", "type": _range, "metavar": "RANGE"}
    text = f"by default as configured, or as an earlier run had it, else {default} 10.244.0.0/16"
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
    text = "the prefix length of a namespace's IPv4 subnets, from 8 to 29 (default: 24)"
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
