"""Defines the two roles of k8s-neutron install, with their flags."""

import sys
from argparse import ArgumentParser
from pathlib import Path


def add_to(install: ArgumentParser) -> tuple[ArgumentParser, ArgumentParser]:
    """Return the parsers of the controller and the node, for the flags of other commands."""
    roles = install.add_subparsers(required=True, metavar="ROLE", dest="role")
    controller, node = (
        roles.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in (
            ("controller", "apply RBAC, run bootstrap, and configure and start the controller"),
            ("node", "configure and start the daemon, and install the CNI files"),
        )
    )
    for role in (controller, node):
        role.add_argument(
            "--dry-run", action="store_true", help="check, and show what would change"
        )
    text = "the OpenStack credentials; needed on the first run"
    controller.add_argument("--clouds-yaml", type=Path, metavar="PATH", help=text)
    controller.add_argument("--cloud", metavar="NAME", help="its entry, if that file has several")
    text = "an administrator's, to apply RBAC (default on the first run: kubectl's, or kubeadm's)"
    controller.add_argument("--kubeconfig", type=Path, metavar="PATH", help=text)
    text = "the nodes are VMs with trunks on this subnet; may be repeated"
    controller.add_argument("--worker-subnet", action="append", metavar="SUBNET", help=text)
    node.add_argument("--nested", action="store_true", help="this node is a VM with a trunk")
    text = "the kubelet's kubeconfig (default: that of the running kubelet)"
    node.add_argument("--kubelet-kubeconfig", type=Path, metavar="PATH", help=text)
    node.add_argument("--ovs", action="store_true", help="also install the executable ovs")
    node.set_defaults(python=Path(sys.executable), replace_kuryr_cni=False, only_ovs=False)
    return controller, node
