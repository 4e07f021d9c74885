"""Defines the flags of k8s-neutron prepare-cloud."""

import argparse
import re
from functools import partial
from pathlib import Path

_MOST = 1_000_000
_LONGEST_NAME = 64  # This is Keystone's limit for a project.


def add_to(parser: argparse.ArgumentParser) -> None:
    text = "make the changes, and write the credential's file (default: print the commands)"
    parser.add_argument("--apply", action="store_true", help=text)
    text = "the administrator's entry of clouds.yaml (default: the OS_ variables)"
    parser.add_argument("--os-cloud", metavar="NAME", help=text)
    _add_size(parser.add_argument_group("the size to which the cluster may grow"))
    _add_account(parser.add_argument_group("the controller's account"))


def _add_size(size: argparse._ArgumentGroup) -> None:
    for flag, least, text in (
        ("--nodes", 1, "compute nodes and VMs together"),
        ("--namespaces", 1, "without those of Kubernetes itself"),
        ("--pods", 1, "in the whole cluster"),
        ("--services", 0, "of all types"),
    ):
        size.add_argument(flag, required=True, type=partial(_count, least), metavar="N", help=text)
    for flag, default, text in (
        ("--load-balancer-services", None, "of the type LoadBalancer (default: a fifth of all)"),
        ("--ingresses", 0, "Ingresses that k8s-neutron serves (default: 0)"),
        ("--egress-ips", 0, "namespaces with an outgoing address of their own (default: 0)"),
        ("--policies", None, "NetworkPolicies (default: one for each namespace)"),
    ):
        size.add_argument(flag, default=default, type=partial(_count, 0), metavar="N", help=text)
    size.add_argument("--dual-stack", action="store_true", help="pods get IPv4 and IPv6")
    text = "the controller has use_address_groups, with which policies need fewer rules"
    size.add_argument("--address-groups", action="store_true", help=text)


def _add_account(account: argparse._ArgumentGroup) -> None:
    for flag, default, text in (
        ("--project", "k8s", "a new or an existing project"),
        ("--user", "k8s-neutron", "a new user, or that of an earlier run"),
        ("--domain", "default", "the domain of both, by name or id"),
    ):
        text = f"{text} (default: %(default)s)"
        account.add_argument(flag, default=default, type=_name, metavar="NAME", help=text)
    text = "prepare this further project for namespaces of the given size, and write a Secret"
    account.add_argument("--tenant-project", type=_name, metavar="NAME", help=text)
    text = "all nodes are VMs, so the user needs no role service"
    account.add_argument("--nested-only", action="store_true", help=text)
    text = "the endpoints that the controller is to use (default: those that you use)"
    account.add_argument("--interface", choices=("public", "internal"), help=text)
    text = "the file for a new credential; it must not exist (default: clouds.yaml, or secret.yaml)"
    account.add_argument("-o", "--output", type=Path, metavar="PATH", help=text)
    which = account.add_mutually_exclusive_group()
    text = "create another application credential; earlier ones stay valid"
    which.add_argument("--new-credential", action="store_true", help=text)
    text = "raise the quotas of an existing project, and leave its users alone"
    which.add_argument("--quotas-only", action="store_true", help=text)


def _count(least: int, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text) or not least <= int(text) <= _MOST:
        raise argparse.ArgumentTypeError(f"write a whole number from {least} to {_MOST}")
    return int(text)


def _name(text: str) -> str:
    """Refuse what Keystone would trim, and what the openstack command would take for a flag."""
    is_plain = text.isprintable() and text == text.strip() and not text.startswith("-")
    if not is_plain or not 0 < len(text) <= _LONGEST_NAME:
        fix = f"write 1 to {_LONGEST_NAME} printable characters"
        raise argparse.ArgumentTypeError(f"{fix}, with no - first and no space at either end")
    return text
