"""The ConfigMap in which a controller's pod finds what earlier pods have done before their start.

The command k8s-neutron init-controller writes it. docs/formats.md defines it.
"""

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from k8s_neutron.kube.client import Json, Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, NAMESPACE, put_config_map
from k8s_neutron.runtime.outcome import BadSetting

T = TypeVar("T")

NAME = "k8s-neutron-init"


class InitState(NamedTuple):
    """The entries of the ConfigMap. An entry that is absent is empty."""

    image: str  # All daemons have been ready with this image.
    inputs: Json  # The last bootstrap has had these flags and options.
    options: Mapping[str, str]  # Its result. A key has the form section.option.


def read(kube: Kube) -> InitState:
    data = (find(kube, f"{CONFIG_MAPS}/{NAME}") or {}).get("data") or {}
    options = _parse(data, "options", dict)
    if not all("." in key and isinstance(value, str) for key, value in options.items()):
        raise _unreadable("options")
    return InitState(_parse(data, "image", str), _parse(data, "inputs", dict), options)


def write_image(kube: Kube, image: str) -> None:
    _write(kube, image=image)


def write_bootstrap(kube: Kube, inputs: Json, options: Mapping[str, str]) -> None:
    _write(kube, inputs=inputs, options=options)


def clear(kube: Kube) -> None:
    put_config_map(kube, {"name": NAME}, dict.fromkeys(map(_entry, InitState._fields)))


def is_in_use(kube: Kube) -> bool:
    """Return True if the ConfigMap has an entry, even one that cannot be read."""
    return bool((find(kube, f"{CONFIG_MAPS}/{NAME}") or {}).get("data"))


def _entry(field: str) -> str:
    return f"{field}.v1.json"


def _write(kube: Kube, **fields: object) -> None:
    data = {_entry(name): json.dumps({"version": 1, name: value}) for name, value in fields.items()}
    put_config_map(kube, {"name": NAME}, data)


def _parse(data: Mapping[str, str], field: str, kind: type[T]) -> T:
    if _entry(field) not in data:
        return kind()
    with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
        if isinstance(value := json.loads(data[_entry(field)])[field], kind):
            return value
    raise _unreadable(field)


def _unreadable(field: str) -> BadSetting:
    """Return an error, since a bootstrap that forgets its last result may choose otherwise."""
    fix = f"Correct or remove that entry: kubectl -n {NAMESPACE} edit configmap {NAME}"
    return BadSetting(f"The ConfigMap {NAME}", f"{_entry(field)} is malformed. {fix}")
