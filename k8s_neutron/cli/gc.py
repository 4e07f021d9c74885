"""k8s-neutron gc. It deletes nothing itself: a controller does, in its usual safe order."""

import argparse
import logging
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import TextIO

from k8s_neutron.cli.leader_candidate import LeaderCandidate
from k8s_neutron.cli.report import Report, printable
from k8s_neutron.config.loader import Config
from k8s_neutron.controller.cloud_resource import CloudResource, still_there
from k8s_neutron.kube import gc_map
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 2
_SECONDS_WITHOUT_PROGRESS = 240  # A VIP port has two minutes of grace, and then awaits a sweep.


def gc(config: Config, args: argparse.Namespace) -> None:
    for chatty in ("k8s_neutron.handlers", "k8s_neutron.runtime"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    candidate = LeaderCandidate(config)
    left, gap = candidate.build(is_observer=True).unneeded_resources()
    if args.format == "json":
        print(Report({"leftovers": [each._asdict() for each in left]}).as_json(), flush=True)
    else:
        _show(left, sys.stdout)
    if not left:
        LOG.info("Found nothing to delete.")
    elif not args.delete:
        LOG.info("Nothing was deleted. To delete these %d, add --delete.", len(left))
    else:
        _delete(candidate, left, sys.stdout if args.format == "table" else sys.stderr)
    if gap:
        raise Problem(gap.reason, f"The list above may lack some resources. {gap}")


def _delete(candidate: LeaderCandidate, left: list[CloudResource], stream: TextIO) -> None:
    """If the last controller has left the Lease, this process stands in for it."""
    count, kube = len(left), KubeClient(candidate.access)
    owners = {each.owner for each in left if each.owner}
    gc_map.write(kube, gc_map.CONSENTED, owners)
    LOG.info("Waiting for these %d to be deleted.", count)
    process = Process()
    process.spawn("progress", partial(_follow, process, candidate, left))
    try:
        process.run(candidate.start)
    finally:
        gc_map.write(kube, gc_map.CONSENTED, ())
    if left:
        _show(left, stream)
        fix = "Check that a controller runs, and see its Events."
        raise Problem("NotCollected", f"These {len(left)} of {count} are still there. {fix}")
    gc_map.write(kube, gc_map.HELD, gc_map.read(kube).held - owners)
    LOG.info("Deleted all %d.", count)


def _follow(process: Process, candidate: LeaderCandidate, left: list[CloudResource]) -> None:
    """Takes from left what has gone, and ends the service once that has stopped."""
    cloud, moved_at = process.retry_until_ready(candidate.open_cloud), time.monotonic()
    while left and time.monotonic() - moved_at < _SECONDS_WITHOUT_PROGRESS:
        if process.stopping.wait(_SECONDS_BETWEEN_LOOKS):
            return
        if (now := process.retry_until_ready(partial(still_there, left, *cloud))) != left:
            left[:], moved_at = now, time.monotonic()
    process.finish()


def _show(leftovers: Sequence[CloudResource], stream: TextIO) -> None:
    for each in leftovers:
        line = f"{each.kind:14} {each.id} {printable(each.name)}: {each.cause}"
        print(line, file=stream, flush=True)
