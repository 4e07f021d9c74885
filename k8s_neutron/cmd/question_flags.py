"""Defines the arguments of show, trace and wait, which k8s-neutron and kubectl neutron share."""

import argparse
import re
from collections.abc import Mapping

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600}


def add_to(parsers: Mapping[str, argparse.ArgumentParser], namespace: str | None) -> None:
    """Add the arguments. Without a default namespace, the kubeconfig's context has it."""
    show, trace, wait = parsers["show"], parsers["trace"], parsers["wait"]
    text = "a kind, such as pod, deployment, service or policy; or a DNS name, an address or an id"
    show.add_argument("what", metavar="WHAT", help=text)
    show.add_argument("name", nargs="?", metavar="NAME", help="may be NAMESPACE/NAME")

    text = "KIND/NAME or KIND/NS/NAME of a pod, deployment, statefulset, service, node or vm; "
    trace.add_argument("source", metavar="SOURCE", help=f"{text}a DNS name; or an address")
    text = "the same, or ingress/NS/NAME; with no port, a Service's or a ping"
    trace.add_argument("destination", metavar="DESTINATION[:PORT]", help=text)
    protocols = "tcp", "udp", "sctp", "icmp"
    trace.add_argument("--protocol", type=str.lower, choices=protocols, help="default: the port's")
    trace.add_argument("--family", type=int, choices=(4, 6), help="default: the first in common")

    text = "policy/NAME, policy/NS/NAME or clusterpolicy/NAME; a kind alone stands for all"
    wait.add_argument("policies", nargs="+", metavar="POLICY", help=text)
    text = "such as 30, 30s or 5m; with 0, look once (default: %(default)s)"
    wait.add_argument("--timeout", type=_seconds, default=120, metavar="SECONDS", help=text)

    text = f"the namespace of names without one (default: {namespace or 'that of the context'})"
    for command in (show, trace, wait):
        command.add_argument("-n", "--namespace", default=namespace, help=text)


def _seconds(text: str) -> int:
    if (match := re.fullmatch(r"([0-9]{1,6})([smh]?)", text)) is None:
        raise argparse.ArgumentTypeError("write a time such as 30, 30s or 5m")
    return int(match[1]) * _SECONDS_IN[match[2]]
