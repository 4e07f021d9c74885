"""Writes this host's files, and remembers which of them install has written.

A file is replaced or removed only while it has the content that install gave it. The record of
that content is written before the file, so an interruption never makes a file look edited.
"""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from k8s_neutron.config import loader
from k8s_neutron.config.sections import Config
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

CONTROLLER, DAEMON = "controller", "daemon"  # The processes that a host can have.

_RECORD_VERSION = 1


class Host:
    """The files of an installation. In a dry run, each change is only logged."""

    def __init__(self, is_dry_run: bool = False, root: Path = Path("/")) -> None:
        self.is_dry_run = is_dry_run
        self.root = root
        self.config_file = root / loader.DEFAULT_FILE.relative_to("/")
        self.directory = self.config_file.parent
        self.record = self.directory / "installed.json"

    def config(self) -> Config:
        """Return the configuration, as a unit would read it now."""
        drop_ins = self.root / loader.DEFAULT_DIRECTORY.relative_to("/")
        files = [self.config_file] if self.config_file.exists() else []
        if drop_ins.is_dir():
            files += loader.find_files((), [drop_ins])
        return loader.load(files)

    def report(self, done: str, planned: str, what: object) -> None:
        """Log a change with the verb that fits, as in: Wrote, or Would write."""
        LOG.info("%s %s", f"Would {planned}" if self.is_dry_run else done, what)

    def recorded(self) -> list[Path]:
        """Return the files that install has written and that still exist."""
        return [path for path in map(Path, self._digests()) if path.exists()]

    def may_replace(self, path: Path, also: Collection[str] = ()) -> bool:
        """Return True if the file is missing, is as install wrote it, or has a digest in also."""
        if not os.path.lexists(path):
            return True
        known = *self._digests().get(str(path), ()), *also
        return not path.is_symlink() and digest(path.read_bytes()) in known

    def put(
        self, path: Path, content: bytes, mode: int = 0o600, also: Collection[str] = ()
    ) -> bool:
        """Write a file. Return False, and write nothing, if someone else's content is there."""
        if path.is_file() and path.read_bytes() == content:
            if not self.is_dry_run:  # The record may be a copy from another host.
                self._record({**self._digests(), str(path): [digest(content)]})
            return True
        if not self.may_replace(path, also):
            LOG.warning("Kept %s, which has been edited. Delete it to get the new one.", path)
            return False
        if not self.is_dry_run:
            present = [digest(path.read_bytes())] if path.exists() else []
            self._record({**self._digests(), str(path): [*present, digest(content)]})
            _write(path, content, mode)
        self.report("Wrote", "write", path)
        return True

    def rewrite(self, path: Path, content: bytes) -> None:
        """Give a file new content that includes its old. An operator's file stays theirs."""
        if self.may_replace(path):
            self.put(path, content)
            return
        if not self.is_dry_run:
            status = path.stat()
            _write(path.resolve(), content, status.st_mode & 0o777, (status.st_uid, status.st_gid))
        self.report("Extended", "extend", path)

    def remove(self, path: Path) -> None:
        """Delete a file. The record and the directory go with the last unedited one."""
        with file_errors():
            path.unlink(missing_ok=True)
            _draft_of(path).unlink(missing_ok=True)
            if not any(map(self._is_unedited, self.recorded())):
                self.record.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # It holds other files, or is a mount point.
            self.directory.rmdir()

    def _is_unedited(self, path: Path) -> bool:
        """Return False also for a file that another thread is just removing."""
        try:
            return self.may_replace(path) and path.exists()
        except FileNotFoundError:
            return False

    def _digests(self) -> dict[str, list[str]]:
        try:
            record = json.loads(self.record.read_bytes())
            if record["version"] == _RECORD_VERSION:
                return {path: list(known) for path, known in record["files"].items()}
            cause = "comes from a later release. Use that release"
        except FileNotFoundError:
            return {}
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = "is damaged. Delete it, and every file will count as edited"
        raise Problem("BadRecord", f"{self.record} {cause}.")

    def _record(self, digests: dict[str, list[str]]) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        text = json.dumps({"version": _RECORD_VERSION, "files": digests}, indent=2)
        _write(self.record, f"{text}\n".encode(), 0o600)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    """Turn a failure to read or write a file into a Problem."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        fix = "Run this as root" if isinstance(error, PermissionError) else "Correct that"
        place = f"{error.filename}: " if error.filename else ""
        raise Problem("CannotInstall", f"{place}{error.strerror}. {fix}, and try again.") from None


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")


def _write(path: Path, content: bytes, mode: int, owner: tuple[int, int] = (-1, -1)) -> None:
    """Write by renaming. The draft is private from its start, since it may hold a secret."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        stream.write(content)
        stream.flush()
        os.fchown(stream.fileno(), *owner)
        os.fchmod(stream.fileno(), mode)
        os.fsync(stream.fileno())
    draft.replace(path)
