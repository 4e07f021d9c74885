"""A directory of versioned JSON files, one for each attachment. docs/formats.md defines them."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_VERSION = 1


class Folder(Generic[T]):
    """Calls that change one attachment must not overlap."""

    def __init__(self, directory: Path, parse: Callable[[Any], T]) -> None:
        self._directory = directory
        self._parse = parse

    def get(self, attachment: str) -> T | None:
        file = self._directory / f"{attachment}.json"
        try:
            document = json.loads(file.read_bytes())
            if document["version"] == _VERSION:
                return self._parse(document)
            LOG.warning("Leaving %s alone: a newer release has written it", file)
        except FileNotFoundError:
            pass
        except (ValueError, LookupError, TypeError):
            LOG.warning("Removing the damaged %s", file)
            file.unlink(missing_ok=True)
        return None

    def all(self) -> dict[str, T]:
        found = {each.stem: self.get(each.stem) for each in self._directory.glob("*.json")}
        return {attachment: each for attachment, each in found.items() if each is not None}

    def put(self, attachment: str, fields: Mapping[str, Any]) -> None:
        """No fsync: after a power cut the sandboxes are gone too, and OVS rows have their mark."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._directory / f"{attachment}.new"
        draft.write_text(json.dumps({"version": _VERSION, **fields}, indent=1))
        draft.replace(draft.with_suffix(".json"))

    def remove(self, attachment: str) -> None:
        (self._directory / f"{attachment}.json").unlink(missing_ok=True)

    def remove_drafts(self) -> None:
        """Only while nobody writes."""
        for unfinished in self._directory.glob("*.new"):
            unfinished.unlink()
