"""Runs a trial for each size, apart from the lab and from the machine's network."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..layout import PRODUCT_VENV
from ..shell import LabError
from .figures import Figures, FirstRun, Restart, table
from .programs import module_command
from .workload import SMALLEST, Size

SIZES = (500, 5000)
CONTROLLER = PRODUCT_VENV / "bin/k8s-neutron-controller"

_LARGEST = 100_000  # The nodes' subnet has no addresses for more nodes.
# With process ids of its own, nothing outlives a trial.
_APART = ("unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child")


def measure(sizes: Sequence[int] = SIZES, controller_binary: Path = CONTROLLER) -> list[Figures]:
    """Takes counts of pods, and prints the figures too."""
    if any(pods % SMALLEST or not SMALLEST <= pods <= _LARGEST for pods in sizes):
        raise LabError(f"A count of pods is a multiple of {SMALLEST}, up to {_LARGEST}.")
    if not controller_binary.exists():
        raise LabError(f"There is no {controller_binary}. This installs it: tools/lab up")
    trials = [_trial(pods, controller_binary.absolute()) for pods in sizes]
    print(table(trials))
    return trials


def _trial(pods: int, binary: Path) -> Figures:
    with tempfile.TemporaryDirectory(prefix="k8s-neutron-scale-") as folder:
        # The controller's Python has what signs the annotations of copied pods.
        trial = module_command("scale.trial", binary.with_name("python"))
        command = [*_APART, *trial, str(pods), binary, folder]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise LabError(f"The trial with {pods} pods has failed.")
    first, restart = json.loads(done.stdout)
    return Figures(Size(pods), FirstRun(**first) if first else None, Restart(**restart))
