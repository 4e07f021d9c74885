"""Lists and watches a custom resource that protects something, once its definition exists.

Unlike with an OptionalInformer, a refused list never counts as an empty one.
"""

import threading
from collections.abc import Mapping
from typing import TypeVar

from k8s_neutron.kube.client import Kube, KubeError, find
from k8s_neutron.kube.informer import Informer, Kind, read_all

T = TypeVar("T")

_SECONDS_BETWEEN_LISTS = 5


def read_if_defined(
    kube: Kube, kind: Kind[T], known: Mapping[str, T] | None = None
) -> tuple[dict[str, T], str]:
    """Return what read_all does. Without a definition, that is no object and no version."""
    try:
        return read_all(kube, kind, known)
    except KubeError as error:
        # RBAC refuses even a kind that does not exist, but everybody may read the discovery.
        group = kind.path.rpartition("/")[0]
        if error.status == 404 or (error.status == 403 and find(kube, group) is None):
            return {}, ""
        raise


class CustomResourceInformer(Informer[T]):
    """Has no objects while the kind is not defined, and looks for the definition every 5 s."""

    def _list(self) -> tuple[dict[str, T], str]:
        return read_if_defined(self._kube, self.kind, self._objects)

    def catch_up(self) -> None:
        if not self._version:
            self.load()
        try:
            if self._version:
                super().catch_up()
        except KubeError as error:
            if error.status != 404:
                raise
            self.load()

    def _pause(self, stopping: threading.Event, seconds: float) -> None:
        stopping.wait(_SECONDS_BETWEEN_LISTS if self._version == "" else seconds)
