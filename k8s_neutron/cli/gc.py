"""k8s-neutron gc: lists the orphans in OpenStack, and has them deleted on request.

The command deletes nothing by itself. A controller does that, in its usual safe order.
"""

import argparse
import logging
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import TextIO

from k8s_neutron.cli.leader_candidate import LeaderCandidate
from k8s_neutron.cli.report import Report, printable
from k8s_neutron.config.sections import Config
from k8s_neutron.controller.cloud_resource import CloudResource, still_there
from k8s_neutron.controller.project import Project
from k8s_neutron.kube import gc_map
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)

# This command runs a controller, whose routine log would bury the command's own output.
QUIET_LOGGERS = "k8s_neutron.controller", "k8s_neutron.handlers", "k8s_neutron.runtime"
_POLL_SECONDS = 2
_SECONDS_WITHOUT_PROGRESS = 240  # A VIP port has two minutes of grace, and then awaits a resync.


def run(config: Config, args: argparse.Namespace) -> None:
    for name in QUIET_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    candidate = LeaderCandidate(config)
    observer = candidate.build(is_observer=True)
    orphans, failure = observer.unneeded_resources()
    if args.format == "json":
        rows = [orphan._asdict() for orphan in orphans]
        print(Report({"leftovers": rows}).as_json(), flush=True)
    else:
        _print(orphans, sys.stdout)
    if not orphans:
        LOG.info("Found nothing to delete.")
    elif not args.delete:
        LOG.info("Nothing was deleted. To delete these %d, add --delete.", len(orphans))
    else:
        stream = sys.stdout if args.format == "table" else sys.stderr
        _delete(candidate, observer.context.project, orphans, stream)
    if failure:
        raise Problem(failure.reason, f"The list above may lack some resources. {failure}")


def _delete(
    candidate: LeaderCandidate, project: Project, orphans: list[CloudResource], stream: TextIO
) -> None:
    """Consent to the deletion, and wait for it. If there is no leader, this process becomes one."""
    kube = KubeClient(candidate.credentials)
    owners = {orphan.owner for orphan in orphans if orphan.owner}
    gc_map.write(kube, gc_map.CONSENTED, owners)
    LOG.info("Waiting for these %d to be deleted.", len(orphans))
    process, remaining = Process(), list(orphans)
    process.spawn("progress", partial(_await_deletion, process, project, remaining))
    try:
        process.run(candidate.start)
    finally:
        gc_map.write(kube, gc_map.CONSENTED, ())
    if remaining:
        _print(remaining, stream)
        message = f"These {len(remaining)} of {len(orphans)} are still there."
        fix = "Check that a controller runs, and see its Events."
        raise Problem("NotCollected", f"{message} {fix}")
    gc_map.write(kube, gc_map.HELD, gc_map.read(kube).held - owners)
    LOG.info("Deleted all %d.", len(orphans))


def _await_deletion(process: Process, project: Project, remaining: list[CloudResource]) -> None:
    """Remove deleted resources from the list. End the process once it is empty or stays as is."""
    last_progress = time.monotonic()
    while remaining and time.monotonic() - last_progress < _SECONDS_WITHOUT_PROGRESS:
        if process.stopping.wait(_POLL_SECONDS):
            return
        existing = process.retry_until_ready(partial(still_there, remaining, project))
        if existing != remaining:
            remaining[:] = existing
            last_progress = time.monotonic()
    process.finish()


def _print(orphans: Sequence[CloudResource], stream: TextIO) -> None:
    for orphan in orphans:
        line = f"{orphan.kind:14} {orphan.id} {printable(orphan.name)}: {orphan.cause}"
        print(line, file=stream, flush=True)
