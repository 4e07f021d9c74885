"""k8s-neutron init-controller: the init container of a controller's pod under Helm.

It holds a new image back until the daemons have it, and bootstraps once for all replicas. Both
leave their result in Kubernetes, so a pod that only restarts sends no request to OpenStack.
"""

import argparse
import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from k8s_neutron.cli import bootstrap
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.init_controller import daemons, stored_bootstrap
from k8s_neutron.config import loader
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.config.sections import Config
from k8s_neutron.controller.leader_election import LeaderElector
from k8s_neutron.kube import lease
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.kube.credentials import Credentials
from k8s_neutron.runtime.leader_identity import LeaderIdentity
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.process import Process

LEASE = "k8s-neutron-bootstrap"


def run(config: Config, args: argparse.Namespace) -> None:
    ControllerSettings.read(config)  # A wrong option is reported before any wait.
    logging.getLogger("k8s_neutron.runtime").setLevel(logging.WARNING)
    process, done = Process(), threading.Event()
    credentials = Credentials(KubeSettings.read(config))
    kube = KubeClient(credentials)
    identity = LeaderIdentity(LEASE)
    lease_client = KubeClient(credentials, api="lease", answer_seconds=lease.SECONDS_FOR_ANSWER)
    turn = lease.Lease(lease_client, identity.name, time.monotonic, LEASE)

    def await_turn() -> None:
        if not turn.is_acquired and not LeaderElector(process, turn).win():
            raise _interrupted()

    def start(process: Process) -> None:
        if args.await_daemons:
            process.retry_until_ready(partial(daemons.require_upgraded, kube, args.await_daemons))
        if args.no_bootstrap:
            step = partial(stored_bootstrap.read, kube, config)
        else:
            flags, create = bootstrap.flags_of(args), partial(_bootstrap, args, turn)
            step = partial(stored_bootstrap.ensure, kube, config, flags, await_turn, create)
        _write(args.output, process.retry_until_ready(step))
        done.set()
        process.finish()

    process.run(start)
    if not done.is_set():  # With the status 0, kubelet would start the controller.
        raise _interrupted()


def _bootstrap(args: argparse.Namespace, turn: lease.Lease, earlier: Mapping[str, str]) -> str:
    """Run bootstrap, with the earlier run's options beneath the operator's."""
    files = loader.find_files(args.config_file or (), args.config_dir or ())
    with NamedTemporaryFile() as file:
        _write(Path(file.name), earlier)
        config = loader.load([Path(file.name), *files])
    flags = replace(bootstrap.flags_of(args), is_routed=True, is_result_final=True)
    return bootstrap.ensure(Connections(config, before_cloud_write=turn.require), flags)


def _write(file: Path, options: Mapping[str, str]) -> None:
    try:
        file.write_text(stored_bootstrap.as_ini(options))
    except OSError as error:
        fix = "Name a file in a directory that this user can write."
        raise BadSetting("--output", f"cannot write {file}: {error.strerror}. {fix}") from None


def _interrupted() -> Problem:
    return Problem("Interrupted", "A signal has ended this run. The next run finishes its work.")
