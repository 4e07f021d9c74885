"""Reads and writes the signed annotation that tells a node's daemon about a pod's ports."""

from typing import NamedTuple

from k8s_neutron.controller.context import Context
from k8s_neutron.kube.pod import VIF_ANNOTATION, Pod, annotate
from k8s_neutron.vif.model import Interface, Vif


class SignedVif(NamedTuple):
    """What a pod's VIF annotation says. One without a valid signature counts as none."""

    vif: Vif | None
    is_key_outdated: bool  # The signature is by an earlier key, and has to be renewed.
    key_id: str  # The controller's key at the time of reading.

    @property
    def primary(self) -> Interface | None:
        return self.vif.primary if self.vif else None

    @property
    def current(self) -> Vif | None:
        """Return the VIF, unless the annotation has to be written again anyway."""
        return None if self.is_key_outdated else self.vif


class VifAnnotations:
    """Signs and writes VIF annotations, and knows which of them the informer has yet to show."""

    def __init__(self, context: Context) -> None:
        self._kube = context.kube
        self._key = context.key
        self._in_flight: set[str] = set()  # The pods' identities.

    def read(self, pod: Pod) -> SignedVif:
        key_id = self._key.id
        vif = self._key.vif_of(pod)
        return SignedVif(vif, vif is not None and self._key.is_outdated(pod), key_id)

    def write(self, pod: Pod, vif: Vif) -> bool:
        """Annotate the pod. Return False if the pod has gone."""
        self._in_flight.add(pod.identity)
        return annotate(self._kube, pod, VIF_ANNOTATION, self._key.sign(vif))

    def is_in_flight(self, identity: str) -> bool:
        """Return True if an annotation has been sent, and the pod may have it already."""
        return identity in self._in_flight

    def forget(self, identity: str) -> None:
        """Stop waiting for an annotation, since the informer shows it or the pod has ended."""
        self._in_flight.discard(identity)
