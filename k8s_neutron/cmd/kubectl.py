"""The entry point of kubectl-neutron, which kubectl runs for `kubectl neutron`.

It reads no configuration and no cloud, but only what the user's kubeconfig may.
"""

import argparse
from pathlib import Path

from k8s_neutron import __version__
from k8s_neutron.cli import show, trace, wait
from k8s_neutron.cli.snapshot import SnapshotWithoutCloud
from k8s_neutron.cli.tenant_view import TenantView
from k8s_neutron.cmd import flags, frame, question_flags
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.kube.user_credentials import UserCredentials

_NAME = "kubectl neutron"
_COMMANDS: flags.Commands = {
    "show": (
        "show a policy's rules, a Service's backends, or the policies of pods",
        ("show policy web", "its rules, the pods that each peer matches, and if it is in force"),
        ("show deployment web", "its pods and their policies"),
        ("show db.shop.svc", "what pods translate this Service to"),
    ),
    "trace": (
        "say whether Services and policies allow a connection, and what decides",
        ("trace deployment/web db:5432", "from each pod, by a DNS name, to each backend"),
        ("trace pod/web-0 statefulset/db:5432", "to each pod"),
    ),
    "wait": flags.COMMANDS["wait"],
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog=_NAME, allow_abbrev=False)
    top.add_argument("--version", action="version", version=__version__)
    parsers = flags.add_commands(top, _COMMANDS)
    question_flags.add_to(parsers, namespace=None)
    for command in parsers.values():
        flags.add_format_flag(command, "table")
        text = "default: as kubectl finds it"
        command.add_argument("--kubeconfig", type=Path, metavar="PATH", help=text)
        command.add_argument("--context", help="default: the kubeconfig's current one")
    return top


def main() -> None:
    args = parser().parse_args()
    frame.run(_NAME, lambda: _run(args))


def _run(args: argparse.Namespace) -> None:
    frame.start_command_log(None)
    credentials = UserCredentials(args.kubeconfig, args.context)
    kube, args.namespace = KubeClient(credentials), args.namespace or credentials.namespace
    if args.command == "wait":
        report = wait.until_in_force(kube, args.policies, args.namespace, args.timeout)
    else:
        answer = show.answer if args.command == "show" else trace.answer
        report = answer(SnapshotWithoutCloud(TenantView(kube, args.namespace)), args)
    frame.print_report(report, args.format)
