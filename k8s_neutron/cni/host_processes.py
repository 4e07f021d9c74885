"""The node's own services, such as kubelet, as /proc shows them."""

import argparse
import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from k8s_neutron.cni.host_files import on_host


@dataclass(frozen=True)
class HostProcess:
    """A program that runs on this node, or with no directory, one that is only installed."""

    arguments: Sequence[str] = ()
    directory: Path | None = None  # This is the process's directory in /proc.

    def flags(self, *spellings: str) -> list[str]:
        """Return all values of one flag. Raise argparse.ArgumentError if it lacks a value."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument(*spellings, action="append", dest="values", default=[])
        return list(parser.parse_known_args(self.arguments)[0].values)

    def flag(self, *spellings: str, default: str) -> str:
        return [default, *self.flags(*spellings)][-1]


def running(name: str) -> Iterator[HostProcess]:
    """Yield the processes of this name that root runs outside any container.

    Any pod and any user can give a process that name, and so must not count.
    """
    for directory in sorted(on_host("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):  # The process has ended.
            program, *arguments = os.fsdecode((directory / "cmdline").read_bytes()).split("\0")
            if Path(program).name == name and _is_nodes_own(directory):
                yield HostProcess(arguments, directory)


def _is_nodes_own(directory: Path) -> bool:
    lines = (directory / "status").read_text(errors="replace").split("\n")
    status = {key: text.split() for key, _, text in (line.partition(":") for line in lines)}
    has_own_pid_namespace = len(status.get("NSpid", ())) > 1
    if has_own_pid_namespace or set(status.get("Uid", ())) != {"0"}:
        return False
    return _network_namespace(directory) == _network_namespace(Path("/proc/self"))


def _network_namespace(directory: Path) -> int:
    """Return a number that differs by namespace. ns/net needs capabilities that a daemon drops."""
    return (directory / "net/dev").stat().st_ino
