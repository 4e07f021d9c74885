"""The subcommands that show a plan, and carry it out when told to: adopt-kuryr and uninstall."""

import argparse
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

from k8s_neutron.cli import leader, plan
from k8s_neutron.cli.adopt_kuryr import guard, takeover
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.plan import PlanStep
from k8s_neutron.cli.report import Report
from k8s_neutron.cli.uninstall import cloud, cluster, node
from k8s_neutron.cmd import frame
from k8s_neutron.config.loader import Config
from k8s_neutron.config.settings import NodeSettings


def adopt_kuryr(config: Config, args: argparse.Namespace) -> None:
    ways = Connections(config, args.kubeconfig)
    if args.yes:
        guard.require_no_pod(ways.kube)
        leader.require_none(ways.kube, time.sleep)
    steps = takeover.plan(ways.snapshot, args.save, time.sleep, args.narrow_policies)
    then = "Now start k8s-neutron-controller, and on each node the daemon and install-cni."
    _apply(steps, args, then, lambda: guard.require_silence(ways.kube, time.sleep))


def uninstall(config: Config, args: argparse.Namespace) -> None:
    ways = Connections(config)
    if args.node:
        if args.yes:
            node.require_no_daemon()
        steps = list(node.plan(NodeSettings.read(config), args.bin_dir, args.conf_dir))
        then = "The program, its unit and its configuration are yours to remove."
    elif args.cluster_id:
        view = ways.cloud(args.cluster_id)
        cloud.require_dead(view)
        steps, then = cloud.plan(view, ways.settings, time.sleep), ""
    else:
        if args.yes:
            leader.require_none(ways.kube, time.sleep)
        steps = [
            *cluster.plan(ways.snapshot),
            *cloud.plan(ways.snapshot.cloud, ways.settings, time.sleep),
        ]
        then = (
            "Now run uninstall --node on each node, and: kubectl delete -f etc/kubernetes/rbac.yaml"
        )
    _apply(steps, args, then, is_best_effort=True)


def _apply(
    steps: Sequence[PlanStep],
    args: argparse.Namespace,
    then: str,
    last_check: Callable[[], object] = lambda: None,
    is_best_effort: bool = False,
) -> None:
    logging.getLogger("k8s_neutron.cloud").setLevel(logging.WARNING)  # Each step has its own line.
    counts = Counter(each.action for each in steps)
    tally = ", ".join(f"{action} {number}" for action, number in counts.items())
    if counts[plan.REFUSE]:
        shown = plan.report(steps, "Nothing was changed. First put right what is refused above.")
    elif not any(each.run for each in steps):
        shown = plan.report(steps, "There is nothing to do.")
    elif not args.yes:
        shown = plan.report(steps, f"Plan: {tally}. Nothing was changed. To go ahead, add --yes.")
    else:
        is_for_people = args.format == "table"
        if is_for_people:
            print(plan.report(steps, "").as_tables(), flush=True)
        last_check()
        plan.carry_out(steps, is_best_effort)
        said = f"Done: {tally}. {then}".rstrip()
        shown = Report({}, said) if is_for_people else plan.report(steps, said)
    frame.answer(shown, args)
