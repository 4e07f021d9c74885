"""Writes, starts and removes the systemd units of the controller and the daemon."""

import logging
import re
import subprocess
import sys
import time
from pathlib import Path

from k8s_neutron.cli.install.host import Host, digest
from k8s_neutron.runtime import shipped
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

# The digests of the units that operators have copied from the checkout of release 0.1.0.
_RELEASED = (
    "d44c60a451ce782f42240f7d5829564611ca2620b397b91887b026b500cebe90",
    "15ab76dd5e8e37f5f3675213a8063b652ecd91cb96a1cbc736c693dbb0af0270",
)
_HIDDEN = ("/root", "/home", "/tmp", "/var/tmp", "/run")  # The units' sandbox hides these.
_PLAIN_PATH = re.compile(r"[\w@+./-]+", re.ASCII)
_THROUGH_ENV = re.compile(r"^# Through env.*\n(.*\nExecStart=)/usr/bin/env ", re.MULTILINE)


class Unit:
    """The unit of one process on a host."""

    def __init__(self, host: Host, process: str) -> None:
        self._host = host
        self._program = f"k8s-neutron-{process}"
        self.name = f"{self._program}.service"
        self.path = host.root / "etc/systemd/system" / self.name

    def require_startable(self) -> None:
        """Raise a Problem, before anything is changed, if the unit could never start here."""
        if not (self._host.root / "run/systemd/system").is_dir():
            fix = f"Start {self._program} in another way, or run it inside the cluster."
            raise Problem("NoSystemd", f"This host does not run systemd. {fix}")
        program = own_command().with_name(self._program)
        if not program.is_file() or not _PLAIN_PATH.fullmatch(str(program)):
            fix = "Install the package with pip, under a path without spaces or special characters."
            raise Problem("BadLocation", f"A unit cannot start {program}. {fix}")
        for path in (program, Path(sys.executable).resolve(), Path(__file__).resolve()):
            for hidden in _HIDDEN:
                if path.is_relative_to(self._host.root / hidden.lstrip("/")):
                    fix = "Install Python and the package elsewhere, such as under /opt."
                    raise Problem("BadLocation", f"The unit hides {hidden}, and so {path}. {fix}")

    def write(self) -> None:
        original = shipped.read(self.name)
        text = _THROUGH_ENV.sub(lambda match: f"{match[1]}{own_command().parent}/", original)
        copies = *_RELEASED, digest(original.encode())
        if not self._host.put(self.path, text.encode(), 0o644, also=copies):
            LOG.warning("Changes are safe from upgrades in a drop-in: systemctl edit %s", self.name)

    def start(self) -> None:
        """Start the unit afresh, since the package may be new, and wait until it has started."""
        if self._host.is_dry_run:
            LOG.info("Would enable and restart %s", self.name)
            return
        _systemctl("daemon-reload")
        _systemctl("enable", self.name)
        LOG.info("Starting %s", self.name)
        started_at = int(time.time())
        try:
            _systemctl("restart", self.name)
        except Problem:
            fix = f"systemd keeps trying. See journalctl -u {self._program}."
            message = f"{self.name} has not started. {fix} {self._cause(started_at)}"
            raise Problem("UnitFailed", message) from None
        status = _run("systemctl", "show", "--value", "--property=StatusText", self.name).stdout
        LOG.info("%s reports: %s", self.name, status.strip())

    def disable(self) -> None:
        _systemctl("disable", "--now", self.name)

    def remove(self) -> None:
        self.disable()
        self._host.remove(self.path)
        _systemctl("daemon-reload")

    def _cause(self, since: int) -> str:
        """Return the line of the unit's log that tells why it has ended or what it waits for."""
        query = f"--identifier={self._program}", f"--since=@{since}", "--output=cat"
        lines = _run("journalctl", *query).stdout.splitlines()
        causes = (line for line in reversed(lines) if re.search(r"^k8s-neutron-|Waiting", line))
        return next(causes, "")


def own_command() -> Path:
    """Return the path of k8s-neutron. The other programs are beside it, with the same Python."""
    return Path(sys.argv[0]).resolve()


def _systemctl(*words: str) -> None:
    done = _run("systemctl", *words)
    if done.returncode:
        raise Problem("SystemdRefused", f"systemctl {' '.join(words)} has failed: {done.stderr}")


def _run(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(argv, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return subprocess.CompletedProcess(argv, 127, "", f"{error.strerror}.")
