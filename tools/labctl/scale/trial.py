"""One size, from an empty folder to its figures. It runs in a network namespace of its own."""

import contextlib
import itertools
import json
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from ..rest import Json
from ..shell import LabError, run, step, write
from . import control_plane, controller, convergence, drift, kubelets, workload
from .cloud import client
from .cloud.server import NEUTRON_BYTES
from .control_plane import Cluster
from .copies import PodCopier
from .figures import FirstRun, Restart
from .programs import Program, module_command, running
from .workload import Size

_IDLE_PERIODS = 2
_SWEEP = 60
_SWEEP_OF_FIRST_RUN = 900  # With many resyncs, its CPU time would depend on the machine's load.
_SECONDS_TO_CONVERGE = 4 * 3600
_LARGEST_FIRST_RUN = 5000  # With more pods, it would take hours.


@dataclass(frozen=True)
class Stage:
    """The cluster and the files with which a trial starts its controllers."""

    size: Size
    folder: Path
    cluster: Cluster
    binary: Path
    config: Path

    def controller(self, sweep_interval: int) -> contextlib.AbstractContextManager[Program]:
        config = self.folder / "controller.conf"
        write(config, f"[controller]\nsweep_interval = {sweep_interval}\n{self.config.read_text()}")
        return running("controller", self.folder, self.binary, f"--config-file={config}")

    def create(self, objects: Iterable[tuple[str, Json]]) -> None:
        with ThreadPoolExecutor(8) as pool:
            all(pool.map(lambda request: bool(self.cluster.call("POST", *request)), objects))

    def run_until_rest(self) -> None:
        with self.controller(_SECONDS_TO_CONVERGE) as process:
            controller.await_ready(process)
            controller.await_rest(process, _SECONDS_TO_CONVERGE)

    def writes(self) -> Counter[str]:
        """As the servers have counted them."""
        return self.cluster.writes() + client.writes()

    def require_convergence(self) -> None:
        if problems := list(itertools.islice(convergence.problems(self.cluster, self.size), 5)):
            raise LabError(f"The controller is at rest, but {'; '.join(problems)}.")


@contextlib.contextmanager
def staged(size: Size, binary: Path, folder: Path) -> Iterator[Stage]:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise LabError("A trial needs a network namespace of its own.")
    run("ip", "link", "set", "lo", "up")
    with (
        control_plane.started(folder) as cluster,
        running("cloud", folder, *module_command("scale.cloud.server")) as cloud,
    ):
        cloud.wait_until("the cloud", lambda: client.tally() is not None)
        stage = Stage(size, folder, cluster, binary, controller.configure(cluster, binary, folder))
        stage.create(workload.surroundings(size))
        yield stage


def first_run(stage: Stage) -> FirstRun:
    step(f"Creating {stage.size.pods} pods with all that goes with them")
    stage.create(workload.contents(stage.size))
    step("Starting the controller on an empty cloud")
    pods = threading.Thread(target=kubelets.run_pods, args=(stage.cluster, stage.size), daemon=True)
    writes, began = stage.writes(), time.monotonic()
    pods.start()
    with stage.controller(_SWEEP_OF_FIRST_RUN) as process:
        controller.await_ready(process)
        process.wait_until("every pod to run", lambda: not pods.is_alive(), _SECONDS_TO_CONVERGE)
        seconds = controller.await_rest(process, _SECONDS_TO_CONVERGE) - began
        costs = process.cpu_seconds(), process.peak_rss_mib()
        stage.require_convergence()
    return FirstRun(seconds, *costs, (stage.writes() - writes).total())


def fill_with_copies(stage: Stage) -> None:
    """Reach the state that a first run leaves, with the controller doing all but most pods."""
    step("Letting the controller serve the nodes, the namespaces and one pod in each")
    stage.create(workload.first_pods(stage.size))
    stage.run_until_rest()
    step(f"Copying those to {stage.size.pods} running pods")
    PodCopier(stage.cluster).fill(stage.size)
    step("Letting the controller serve the policies and the Services")
    stage.run_until_rest()
    stage.require_convergence()


def _sent_to_neutron(requests: Counter[str]) -> int:
    return sum(count for name, count in requests.items() if name.split()[1] == "Neutron")


def finish_late_work(stage: Stage) -> None:
    """Revision tags and a spare network's ports come only after the cloud has been at rest."""
    step("Letting the controller tag what is at rest")
    with stage.controller(_SWEEP) as process:
        controller.await_ready(process)
        before = None
        # Writes to Octavia never end, since the load balancers get their members again in turn.
        while before != (written := _sent_to_neutron(client.writes())):
            before = written
            for _ in range(_IDLE_PERIODS):
                controller.await_resync(process)
            controller.await_rest(process, _SECONDS_TO_CONVERGE)


def restart(stage: Stage) -> Restart:
    step("Restarting the controller")
    writes, began = stage.writes(), time.monotonic()
    with stage.controller(_SWEEP) as process:
        controller.await_ready(process)
        ready = time.monotonic() - began, process.cpu_seconds()
        drained = controller.await_rest(process, _SECONDS_TO_CONVERGE) - began
        cpu = process.cpu_seconds()
        step(f"Leaving it idle for {_IDLE_PERIODS} whole resync periods")
        first, before = controller.await_resync(process), client.tally()
        *_, last = (controller.await_resync(process) for _ in range(_IDLE_PERIODS))
        idle = client.tally() - before
        controller.await_rest(process, _SECONDS_TO_CONVERGE)
        memory, written = process.peak_rss_mib(), dict(stage.writes() - writes)
        step("Editing a pod's port, and deleting another")
        repairs = drift.seconds_to_repair(process)
        controller.await_rest(process, _SECONDS_TO_CONVERGE)
    stage.require_convergence()
    share = (last[1] - first[1]) / (last[0] - first[0])
    minutes = (last[0] - first[0]) / 60
    sizes = {
        name.split()[-1]: size / minutes
        for name, size in idle.items()
        if name.startswith(NEUTRON_BYTES)
    }
    load = _sent_to_neutron(idle) / minutes, sizes
    return Restart(*ready, drained, cpu, share, *load, memory, written, *repairs)


def main(pods: str, binary: str, folder: str) -> None:
    try:
        with staged(Size(int(pods)), Path(binary), Path(folder)) as stage:
            first = None
            if stage.size.pods <= _LARGEST_FIRST_RUN:
                first = asdict(first_run(stage))
            else:
                fill_with_copies(stage)
            finish_late_work(stage)
            print(json.dumps([first, asdict(restart(stage))]))
    except LabError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
