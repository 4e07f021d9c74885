"""Reads a clouds.yaml. No error quotes the file, since it holds secrets."""

from pathlib import Path
from typing import Any

import yaml

from k8s_neutron.runtime.outcome import BadSetting


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """Keeps numbers and dates as they are written. YAML would read the password 0123 as 83."""


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)


def read(file: Path, option: str) -> dict[str, Any]:
    """Return the document. It has at least one entry under clouds, and each entry has auth."""
    try:
        document = yaml.load(file.read_bytes(), _Loader)
        clouds = {str(name): _entry(fields) for name, fields in document["clouds"].items()}
    except OSError as error:
        raise BadSetting(option, f"cannot read {file}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file} line {mark.line + 1}" if mark else file
        raise BadSetting(option, f"{place} is not valid YAML in UTF-8. Correct it.") from None
    except (LookupError, TypeError, AttributeError):
        clouds = {}
    if not clouds:
        raise BadSetting(option, f'{file} has no entries under "clouds:". Name a clouds.yaml.')
    return {**document, "clouds": clouds}


def _entry(fields: dict[str, Any]) -> dict[str, Any]:
    """A key without a value counts as left out."""
    given = {key: value for key, value in fields.items() if value is not None}
    return {**given, "auth": {**given.get("auth", {})}}
