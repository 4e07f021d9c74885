"""What tools/test does: each tox environment in turn, then one line of totals."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence

from . import install, lifecycle
from .layout import CHECKOUT, INSTALLED, TOOLS_VENV
from .shell import LabError, run, step

PARTS = ("lint", "unit", "e2e")
THOROUGH = "K8S_NEUTRON_THOROUGH"  # Tells the tests.

_TOTAL = re.compile(r" - (Passed|Skipped|Expected Fail|Unexpected Success|Failed): (\d+)")


def main(parts: Sequence[str], filters: Sequence[str]) -> bool:
    try:
        is_thorough = THOROUGH in os.environ
        lifecycle.install_needs(with_kuryr=is_thorough, with_image=is_thorough)
        with _lab_coming_up() if "e2e" in parts else contextlib.nullcontext() as coming:
            results = [
                _e2e(coming, filters) if coming and part == "e2e" else _tox(part, filters)
                for part in parts
            ]
    except LabError as error:
        print(f"tools/test: {error}", file=sys.stderr)
        results = [(0, 1)]
    passed, failed = (sum(counts) for counts in zip(*results, strict=True))
    print(f"{passed} passed, {failed} failed", flush=True)
    return not failed


@contextlib.contextmanager
def _lab_coming_up() -> Iterator[subprocess.Popen[bytes]]:
    """Beside the parts that need no lab. One that was up stays up."""
    lab = CHECKOUT / "tools/lab"
    was_up = lifecycle.is_built()
    try:
        with subprocess.Popen([lab, "up"], stdin=subprocess.DEVNULL) as coming:
            yield coming
    finally:
        if not was_up:
            run(lab, "down")


def _e2e(coming: subprocess.Popen[bytes], filters: Sequence[str]) -> tuple[int, int]:
    return (0, 1) if coming.wait() else _tox("e2e", filters)


def _tox(part: str, filters: Sequence[str]) -> tuple[int, int]:
    """Returns how many passed and failed. A skipped test has failed."""
    step(f"Running tox -e {part}")
    argv = [str(TOOLS_VENV / "bin/tox"), "--workdir", str(INSTALLED / "tox"), "-e", part]
    # It takes seconds, and an interrupted run may have left half an environment.
    argv += ["--recreate", "--", *filters]
    env = {
        **install.uv_environment(),
        "PATH": f"{TOOLS_VENV / 'bin'}:{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",
    }
    passed = failed = 0
    with subprocess.Popen(
        argv,
        cwd=CHECKOUT,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as tox:
        for line in tox.stdout or ():
            print(line, end="", flush=True)
            if total := _TOTAL.match(line):
                passed += int(total[2]) if total[1] == "Passed" else 0
                failed += int(total[2]) if total[1] != "Passed" else 0
    has_failed = tox.returncode != 0 or (part != "lint" and not passed)
    return passed, max(failed, int(has_failed))
