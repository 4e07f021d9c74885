"""The one place where handlers ask what the operator offers to a namespace."""

import threading
from collections.abc import Callable, Collection, Iterator

from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.namespace_offers import NamespaceOffers, from_file, is_in_any
from k8s_neutron.kube.namespace import Namespace


class Offers:
    """Answers from memory what is on offer to a namespace."""

    def __init__(self, settings: ControllerSettings, topology: CurrentTopology) -> None:
        self._settings = settings
        self._topology = topology
        self._listeners: list[Callable[[Collection[str]], object]] = []
        self._lock = threading.Lock()
        self._further: dict[str, NamespaceOffers] = {}  # By namespace. It is replaced, not edited.

    def subscribe(self, listener: Callable[[], object]) -> None:
        """Call the listener whenever an offer has changed."""
        self._listeners.append(lambda names: listener())

    def subscribe_to_names(self, listener: Callable[[Collection[str]], object]) -> None:
        """Call the listener with the names of the namespaces whose offers have changed."""
        self._listeners.append(listener)

    def of(self, namespace: Namespace) -> NamespaceOffers:
        return self.named(namespace.name)

    def named(self, name: str) -> NamespaceOffers:
        """Return the offers to the namespace of this name."""
        offers = from_file(name, self._settings, self._topology.latest.by_name)
        further = self._further.get(name)
        return offers | further if further else offers

    def set_further(self, name: str, offers: NamespaceOffers | None) -> None:
        """Offer a namespace these things too, in place of those of the last call."""
        with self._lock:
            if self._further.get(name) == offers:
                return
            others = {other: theirs for other, theirs in self._further.items() if other != name}
            self._further = others | {name: offers} if offers else others
        self._notify([name])

    @property
    def group_ids(self) -> frozenset[str]:
        """The security groups that are on offer to any namespace."""
        further = (group.id for offers in self._further.values() for group in offers.groups)
        return self._topology.latest.by_name.group_ids.union(further)

    @property
    def allows_any_pod_floating_ips(self) -> bool:
        further = (offers.allows_pod_floating_ips for offers in self._further.values())
        return bool(self._settings.pods.annotations.floating_namespaces) or any(further)

    def further_subnets(self) -> Iterator[Selection]:
        """Yield the offered subnets that the topology lacks."""
        for offers in self._further.values():
            yield from (*offers.subnets, *offers.extra_subnets)

    def includes_floating_ip(self, address: str) -> bool:
        """Return True if the floating IP is on offer to any namespace."""
        is_further = any(offers.has_floating_ip(address) for offers in self._further.values())
        return is_further or is_in_any(address, self._settings.services.offered)

    def allows_floating_ip(self, name: str, address: str) -> bool:
        """Return True if the floating IP is on offer to this namespace, or open to all."""
        if self.named(name).has_floating_ip(address):
            return True
        services = self._settings.services
        return is_in_any(address, services.offered) and not services.namespaces_offered(address)

    def _notify(self, names: Collection[str]) -> None:
        for listener in self._listeners:
            listener(names)
