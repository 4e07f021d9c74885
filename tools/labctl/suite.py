"""What tools/test does: each tox environment in turn, then one line of totals."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence

from . import install, lifecycle, profiles
from .layout import CHECKOUT, HOME, INSTALLED, LOGS, TOOLS_VENV
from .profiles import Profile
from .shell import LabError, run, step

PARTS = ("lint", "unit", "e2e")
THOROUGH = "K8S_NEUTRON_THOROUGH"  # Tells the tests.

_Run = tuple[Profile, Sequence[str]]  # With the filters that choose its tests.

_LAB = CHECKOUT / "tools/lab"
_TOTAL = re.compile(r" - (Passed|Skipped|Expected Fail|Unexpected Success|Failed): (\d+)")


def main(parts: Sequence[str], filters: Sequence[str], only: Profile | None) -> bool:
    is_thorough, profile = THOROUGH in os.environ, only or profiles.DEFAULT
    runs = e2e_runs(filters, only, is_thorough)
    try:
        may_need_all = is_thorough and (profile == profiles.DEFAULT or bool(filters))
        lifecycle.install_needs(profile, with_kuryr=may_need_all, with_image=may_need_all)
        with _lab_coming_up(runs[0][0]) if "e2e" in parts else contextlib.nullcontext() as coming:
            results = [_tox(part, filters) for part in parts if part != "e2e"]
            results += _e2e(coming, runs) if coming else []
    except LabError as error:
        print(f"tools/test: {error}", file=sys.stderr)
        results = [(0, 1)]
    passed, failed = (sum(counts) for counts in zip(*results, strict=True))
    print(f"{passed} passed, {failed} failed", flush=True)
    return not failed


def e2e_runs(filters: Sequence[str], only: Profile | None, is_thorough: bool) -> list[_Run]:
    """The whole suite comes last, so that the lab and its logs end as those of its profile."""
    if only and only != profiles.DEFAULT:
        return [(only, filters or _own_tests(only))]
    whole = (profiles.DEFAULT, filters)
    if only or filters or not is_thorough:
        return [whole]
    others = (profile for profile in profiles.BY_NAME.values() if profile != profiles.DEFAULT)
    return [*((profile, _own_tests(profile)) for profile in others), whole]


def _own_tests(profile: Profile) -> list[str]:
    return [rf"\.{module}\." for module in profile.tests]


def _up(profile: Profile) -> subprocess.Popen[bytes]:
    return subprocess.Popen([_LAB, "up", f"--profile={profile.name}"], stdin=subprocess.DEVNULL)


@contextlib.contextmanager
def _lab_coming_up(profile: Profile) -> Iterator[subprocess.Popen[bytes]]:
    """Beside the parts that need no lab. One that was up stays up."""
    was_up = lifecycle.is_built()
    try:
        with _up(profile) as coming:
            yield coming
    finally:
        if not was_up:
            run(_LAB, "down")


def _e2e(coming: subprocess.Popen[bytes], runs: Sequence[_Run]) -> Iterator[tuple[int, int]]:
    """The lab that is coming up has the first run's profile."""
    for number, (profile, filters) in enumerate(runs, start=1):
        with coming if number == 1 else _up(profile) as lab:
            passed, failed = (0, 1) if lab.wait() else _tox("e2e", filters)
        step(f"On the profile {profile.name}, {passed} passed and {failed} failed")
        if failed and number < len(runs) and LOGS.exists():
            kept = HOME / f"logs-{profile.name}"  # The next profile's lab would delete them.
            shutil.copytree(LOGS, kept, dirs_exist_ok=True)
            step(f"Its logs are in {kept}")
        yield passed, failed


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
