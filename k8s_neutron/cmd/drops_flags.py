"""Defines the flags of k8s-neutron drops."""

import argparse
from pathlib import Path


def add_to(drops: argparse.ArgumentParser) -> None:
    drops.add_argument("what", metavar="KIND", help="pod or namespace")
    drops.add_argument("name", metavar="NAME", help="a pod's may be NAMESPACE/NAME")
    text = "the namespace of a pod's name without one (default: default)"
    drops.add_argument("-n", "--namespace", default="default", help=text)
    text = "an administrator's kubeconfig (default: as kubectl finds it)"
    drops.add_argument("--kubeconfig", type=Path, metavar="PATH", help=text)
    text = "end after this time (default: at Ctrl-C)"
    drops.add_argument("--seconds", type=_seconds, metavar="SECONDS", help=text)
    text = "the log of ovn-controller, or - for the standard input (default: its usual file)"
    drops.add_argument("--ovn-log", metavar="PATH", help=text)
    text = "the node whose log that is (default: this host)"
    drops.add_argument("--node", metavar="NAME", help=text)
    text = "switch nothing on, since the cloud's administrator has drops logged already"
    drops.add_argument("--existing-log", action="store_true", help=text)


def _seconds(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise argparse.ArgumentTypeError("write a whole number from 1 to 999999999")
    return int(text)
