"""The processes of one trial, and what the kernel says of their cost."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..layout import CHECKOUT
from ..shell import LabError, Word, wait_for

_STOP_SECONDS = 15
_RUN_MODULE = (
    "import runpy, sys; sys.path[0:0] = [sys.argv.pop(1)]; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


@dataclass(frozen=True)
class Program:
    """A running process of the trial, with its log."""

    process: subprocess.Popen[bytes]
    log: Path

    def wait_until(self, what: str, condition: Callable[[], object], timeout: float = 240) -> None:
        """A connection that is refused counts as "not yet"."""

        def has_happened() -> object:
            if self.process.poll() is not None:
                raise LabError(f"{self.log.stem} has died.")
            with contextlib.suppress(OSError):
                return condition()
            return False

        try:
            wait_for(what, has_happened, timeout, longest_pause=0.2)
        except LabError as error:
            tail = self.log.read_text(errors="replace").splitlines()[-15:]
            raise LabError("\n".join([f"{error} The end of {self.log.name}:", *tail])) from None

    def cpu_seconds(self) -> float:
        after_name = self._facts("stat").rpartition(")")[2].split()
        return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")

    def peak_rss_mib(self) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+) kB", self._facts("status"))[0]) / 1024

    def _facts(self, file: str) -> str:
        return Path(f"/proc/{self.process.pid}/{file}").read_text()


@contextlib.contextmanager
def running(name: str, folder: Path, *argv: Word) -> Iterator[Program]:
    """With none of our environment, whose proxies and credentials are for other servers."""
    log = folder / f"{name}.log"
    with log.open("ab") as output:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=folder, env={}
        )
    try:
        yield Program(process, log)
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        process.kill()
        process.wait()


def module_command(name: str, python: Word = sys.executable) -> list[Word]:
    """For a module of labctl, such as scale.trial."""
    return [python, "-IB", "-c", _RUN_MODULE, CHECKOUT / "tools", f"labctl.{name}"]
