"""A directory of versioned JSON files, one for each attachment. docs/formats.md defines them."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_VERSION = 1


def field_of(document: Any, name: str, kind: type[T]) -> T:
    """Return a field of a record. A guess at a mistyped one could cost a pod its devices."""
    value = document[name]
    if not isinstance(value, kind):
        raise TypeError(f"the field {name!r} is no {kind.__name__}")
    return value


class Folder(Generic[T]):
    """Reads and writes one directory's records. Calls that change one record must not overlap."""

    def __init__(self, directory: Path, parse: Callable[[Any], T]) -> None:
        self._directory = directory
        self._parse = parse
        self._warned_of: set[str] = set()

    def get(self, attachment: str) -> T | None:
        """Return None for a file that cannot be read, and keep it: its pod may be running."""
        file = self._directory / f"{attachment}.json"
        try:
            content = file.read_bytes()
            if not content.strip(b"\0"):
                LOG.warning("Removing %s, which a power cut has left without content", file)
                file.unlink(missing_ok=True)
                return None
            document = json.loads(content)
            if document["version"] == _VERSION:
                return self._parse(document)
            cause = "a newer release has written it"
        except FileNotFoundError:
            return None
        except KeyError as field:
            cause = f"it lacks the field {field}"
        except (
            OSError,
            ValueError,
            IndexError,
            TypeError,
            AttributeError,
            RecursionError,
        ) as error:
            cause = f"it cannot be read ({error})"
        if attachment not in self._warned_of:
            self._warned_of.add(attachment)
            fix = "If the file outlasts its pod, delete it."
            LOG.warning("Leaving %s and its interfaces alone, since %s. %s", file, cause, fix)
        return None

    def has_file(self, attachment: str) -> bool:
        """Return True if the attachment has a file, even one that cannot be read."""
        return (self._directory / f"{attachment}.json").exists()

    def all(self) -> dict[str, T]:
        """Return the records that can be read, by attachment."""
        found = {file.stem: self.get(file.stem) for file in self._directory.glob("*.json")}
        return {attachment: record for attachment, record in found.items() if record is not None}

    def put(self, attachment: str, fields: Mapping[str, Any]) -> None:
        """Write a record by renaming a draft.

        There is no fsync: after a power cut the sandboxes are gone too, and OVS rows have their
        mark.
        """
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._directory / f"{attachment}.new"
        draft.write_text(json.dumps({"version": _VERSION, **fields}, indent=1))
        draft.replace(draft.with_suffix(".json"))

    def remove(self, attachment: str) -> None:
        (self._directory / f"{attachment}.json").unlink(missing_ok=True)

    def remove_drafts(self) -> None:
        """Delete the drafts that a crash has left. Call this only while nobody writes."""
        for unfinished in self._directory.glob("*.new"):
            unfinished.unlink()
