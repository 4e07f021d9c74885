"""What the operator offers to each namespace."""

from collections.abc import Callable
from dataclasses import dataclass

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.sections import ANY_NAMESPACE
from k8s_neutron.kube.namespace import Namespace


@dataclass(frozen=True)
class NamespaceOffers:
    """All that one namespace may ask for."""

    projects: tuple[str, ...] = ()  # Names or ids, as the operator has written them.
    egress_ips: tuple[str, ...] = ()  # Each is auto or an IPv4 address.


class Offers:
    """Answers from memory what is on offer to a namespace."""

    def __init__(self, settings: ControllerSettings) -> None:
        self._settings = settings
        self._listeners: list[Callable[[], object]] = []

    def subscribe(self, listener: Callable[[], object]) -> None:
        """Call the listener whenever an offer has changed."""
        self._listeners.append(listener)

    def of(self, namespace: Namespace) -> NamespaceOffers:
        names = (ANY_NAMESPACE, namespace.name)
        offered = self._settings.namespaces
        return NamespaceOffers(
            projects=tuple(value for name, value in offered.projects if name in names),
            egress_ips=tuple(value for name, value in offered.egress_ips if name in names),
        )
