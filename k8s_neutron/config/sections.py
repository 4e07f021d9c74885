"""What the module of each section needs in order to define its options and to read them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg, types

from k8s_neutron.runtime.outcome import BadSetting

# An offer names a namespace, or all of them with *.
ANY_NAMESPACE = "*"
NAMESPACE_PATTERN = re.compile(r"\*|[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")

Sections = dict[str, list[cfg.Opt]]  # The options by the name of their section.


@dataclass(frozen=True, repr=False)
class Config:
    """The loaded configuration, from which each settings class reads its own values."""

    options: cfg.ConfigOpts
    # All that the files say, for sections whose keys only keystoneauth knows.
    sections: Mapping[str, Mapping[str, str]]
    warnings: Sequence[str]
    # The file and line of each secret that has lost its end as a comment, by section and key.
    cut_secrets: Mapping[tuple[str, str], str]


class _LenientList(types.List):
    """An option type for lists, which forgives brackets, quotes, line breaks and spare commas."""

    def __call__(self, value: Any) -> list[str]:
        if isinstance(value, list):
            return value
        if value.startswith("[") and value.endswith("]"):
            value = value[1:-1]
        items = (item.strip().strip("\"'") for item in re.split(r"[,\n]", value))
        return list(dict.fromkeys(item for item in items if item))


def list_option(name: str, help: str, **more: Any) -> cfg.Opt:
    """Define an option whose value is a list without duplicates, by default an empty one."""
    return cfg.Opt(name, type=_LenientList(), help=help, **{"default": [], **more})


def invalid_value(option: str, value: str, fix: str) -> BadSetting:
    """Return the error for a malformed value. The fix says what to write instead."""
    return BadSetting(option, f"{value[:60]!r} is not valid. {fix}")
