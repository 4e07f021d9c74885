"""Long-running programs, each with a control group, a pid file and a log."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import cgroups
from .layout import LOGS, STATE
from .shell import LabError, Word, wait_for, write

_STOP_SECONDS = 20


def log_file(name: str) -> Path:
    return LOGS / f"{name}.log"


def _pid_file(name: str) -> Path:
    return STATE / "pids" / name


def spawn(name: str, argv: Sequence[Word], env: Mapping[str, str]) -> None:
    cgroups.kill(name)  # What a crashed predecessor left.
    LOGS.mkdir(parents=True, exist_ok=True)
    with log_file(name).open("ab") as log:
        child = subprocess.Popen(
            [*cgroups.joining(name), *argv],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=STATE,
            env=env,
            start_new_session=True,
        )
    write(_pid_file(name), str(child.pid))
    wait_for(f"{name} to start", lambda: pid(name) or child.poll() is not None)


def pid(name: str) -> int | None:
    """The main process, if it lives. The group check guards against a reused pid."""
    try:
        recorded = int(_pid_file(name).read_text())
    except (FileNotFoundError, ValueError):
        return None
    return recorded if recorded in cgroups.members(name) else None


def was_ended(name: str) -> bool:
    """Tells a program that was stopped on purpose from one that died."""
    return not _pid_file(name).exists()


def stop(name: str) -> None:
    """As systemd does: SIGTERM to the main process, then SIGKILL to whatever is left."""
    if main := pid(name):
        with contextlib.suppress(ProcessLookupError, LabError):
            os.kill(main, signal.SIGTERM)
            wait_for(f"{name} to stop", lambda: not pid(name), _STOP_SECONDS)
    kill(name)


def kill(name: str) -> None:
    cgroups.kill(name)
    _pid_file(name).unlink(missing_ok=True)


def require_alive(name: str) -> None:
    if not pid(name):
        tail = log_file(name).read_text(errors="replace").splitlines()[-15:]
        raise LabError("\n".join([f"{name} has died. The end of {log_file(name)}:", *tail]))
