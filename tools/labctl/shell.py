"""Running programs, waiting for conditions, and showing progress."""

import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Word = str | Path

_STARTED = time.monotonic()


class LabError(Exception):
    """A failure that ends the command with a message instead of a traceback."""


def step(text: str) -> None:
    sys.stderr.write(f"[{time.monotonic() - _STARTED:4.0f}s] {text}\n")


def run(
    *argv: Word,
    stdin: str = "",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 1200,
) -> str:
    """Returns the standard output of a program that must succeed."""
    line = shlex.join(map(str, argv))
    try:
        done = subprocess.run(
            argv, input=stdin, cwd=cwd, env=env, timeout=timeout, capture_output=True, text=True
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LabError(f"{line}: {error}") from error
    if done.returncode:
        output = (done.stdout + done.stderr)[-3000:]
        raise LabError(f"{line} ended with status {done.returncode}:\n{output}")
    return done.stdout


def wait_for(
    what: str, condition: Callable[[], object], timeout: float = 240, longest_pause: float = 0.4
) -> None:
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"Gave up after {timeout:.0f} s of waiting for {what}.")
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)


def together(*jobs: Callable[[], object]) -> None:
    """Runs jobs side by side, and raises the first failure once all have ended."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
