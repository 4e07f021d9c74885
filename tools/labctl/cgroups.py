"""The lab's control groups, v1 or v2.

Every process of the lab is in a group under ROOT. That is how "down" finds
exactly those, whatever has become of their parents and pid files.
"""

import contextlib
import os
import signal
import zlib
from pathlib import Path

from .layout import HOME
from .shell import LabError, Word, wait_for

_PREFIX = "k8s-neutron-lab-"
# Named after the lab's directory, so that "down" never ends the processes of another lab.
ROOT = f"{_PREFIX}{zlib.crc32(bytes(HOME)):08x}"

_MOUNT = Path("/sys/fs/cgroup")
_V2 = (_MOUNT / "cgroup.controllers").exists()


def _trees() -> list[Path]:
    if _V2:
        return [_MOUNT]
    return [tree for tree in _MOUNT.iterdir() if tree.is_dir() and not tree.is_symlink()]


def _tracking(name: str) -> Path:
    return (_MOUNT if _V2 else _MOUNT / "pids") / ROOT / name


def is_any_lab_up() -> bool:
    return any(_tracking("").parent.glob(f"{_PREFIX}*"))


def ensure(name: str) -> Path:
    """Returns the file to which a process writes its pid to join the group."""
    try:
        _tracking(name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LabError(f"The lab needs a writable {_MOUNT}: {error}") from error
    return _tracking(name) / "cgroup.procs"


def joining(name: str) -> list[Word]:
    """The words that make a command run in the group. The command keeps its pid."""
    return ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', ensure(name)]


def ensure_for_kubelet(name: str) -> str:
    """Returns a cgroupRoot with every controller. Two kubelets on one kill each other's pods."""
    for tree in _trees():
        for group in (tree / ROOT, tree / ROOT / name):
            group.mkdir(exist_ok=True)
            if _V2:
                _delegate_controllers(group.parent)
            elif tree.name == "cpuset":
                for limit in ("cpuset.cpus", "cpuset.mems"):
                    (group / limit).write_text((tree / limit).read_text())
    return f"/{ROOT}/{name}"


def _delegate_controllers(group: Path) -> None:
    wanted = {"cpu", "cpuset", "memory", "pids", "hugetlb"}
    offered = wanted.intersection((group / "cgroup.controllers").read_text().split())
    try:
        (group / "cgroup.subtree_control").write_text(
            " ".join(f"+{controller}" for controller in offered)
        )
    except OSError as error:
        raise LabError(
            f"Cannot hand the controllers of {group} to kubelet: {error}. "
            "In a container, first move its processes out of the top group."
        ) from error


def members(name: str = "") -> set[int]:
    found: set[int] = set()
    for folder, _, _ in os.walk(_tracking(name)):
        with contextlib.suppress(OSError):  # A container's group may go while we read.
            found.update(map(int, Path(folder, "cgroup.procs").read_text().split()))
    return found


def kill(name: str = "") -> None:
    def emptied() -> bool:
        pids = members(name)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    wait_for(f"the processes in {_tracking(name)} to end", emptied, 60)


def remove_all() -> None:
    def removed() -> bool:
        for tree in _trees():
            for folder, _, _ in os.walk(tree / ROOT, topdown=False):
                with contextlib.suppress(OSError):  # Busy until its last process is fully gone.
                    Path(folder).rmdir()
        return not any((tree / ROOT).exists() for tree in _trees())

    wait_for("the lab's control groups to empty", removed, 30)
