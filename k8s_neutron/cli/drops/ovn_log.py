"""Finds and follows the log of the node's ovn-controller, and checks that OVN can limit it."""

import contextlib
import os
import select
import sys
import time
from pathlib import Path

from k8s_neutron.cni.host_files import on_host
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.runtime.outcome import BadSetting, Outage, Problem
from k8s_neutron.vif import openflow

_FLAG = "--ovn-log"
_USUAL_FOLDERS = ("/var/log/ovn", "/var/log/openvswitch", "/var/log/kolla/openvswitch")
_SECONDS_BETWEEN_READS = 0.2
_BYTES_AT_ONCE, _LONGEST_LINE = 2**16, 2**12


class LogReader:
    """Reads the lines that come on a file descriptor, such as the standard input."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._partial_line = b""

    def read_lines(self) -> list[str] | None:
        """Return the new lines, after a short wait if there are none, or None at the end."""
        if (data := self._read()) is None:
            return None
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[:_LONGEST_LINE]
        return [line.decode(errors="replace") for line in lines]

    def _read(self) -> bytes | None:
        if not select.select([self._descriptor], [], [], _SECONDS_BETWEEN_READS)[0]:
            return b""
        return os.read(self._descriptor, _BYTES_AT_ONCE) or None


class LogFileReader(LogReader):
    """Reads what is added to a file from now on, also after the file has been rotated."""

    def __init__(self, path: Path) -> None:
        super().__init__(os.open(path, os.O_RDONLY))
        self._path = path
        os.lseek(self._descriptor, 0, os.SEEK_END)

    def _read(self) -> bytes:
        if data := os.read(self._descriptor, _BYTES_AT_ONCE):
            return data
        with contextlib.suppress(OSError):  # The new file does not exist yet.
            now, opened = self._path.stat(), os.fstat(self._descriptor)
            is_truncated = now.st_size < os.lseek(self._descriptor, 0, os.SEEK_CUR)
            if is_truncated or not os.path.samestat(now, opened):
                old, self._descriptor = self._descriptor, os.open(self._path, os.O_RDONLY)
                os.close(old)
        time.sleep(_SECONDS_BETWEEN_READS)
        return b""


def open_log(named: str | None) -> LogReader:
    if named == "-":
        return LogReader(sys.stdin.fileno())
    try:
        path = Path(named) if named else _usual_path()
        if path.exists() and not path.is_file():
            raise BadSetting(_FLAG, f"{path} is no regular file. For a pipe, write: {_FLAG} -")
        return LogFileReader(path)
    except OSError as error:
        fix = "Run this as root, and name the log file of ovn-controller."
        raise BadSetting(_FLAG, f"cannot read {error.filename}: {error.strerror}. {fix}") from None


def require_meters(ovsdb: str) -> None:
    """Raise a Problem if this host's OVS is known to lack meters, which limit OVN's logging."""
    with contextlib.suppress(Outage, OSError):  # The hypervisor of a VM has its OVS.
        bridge = Switch(ovsdb).settings().get("ovn-bridge", "br-int")
        if not openflow.has_meters(openflow.socket_of(ovsdb, bridge)):
            message = f"The datapath of {bridge} has no meters, with which OVN limits its logging."
            raise Problem("NoMeters", f"{message} They need a later kernel or OVS.")


def _usual_path() -> Path:
    paths = (on_host(f"{folder}/ovn-controller.log") for folder in _USUAL_FOLDERS)
    if found := [path for path in paths if path.exists()]:
        return max(found, key=lambda path: path.stat().st_mtime)
    raise BadSetting(
        _FLAG,
        f"there is no ovn-controller.log in {', '.join(_USUAL_FOLDERS)}. This command needs OVN. "
        "Name the file, or start ovn-controller with --log-file, or pipe its log in, as in: "
        f"journalctl -f -n 0 -u ovn-controller | k8s-neutron drops ... {_FLAG} -",
    )
