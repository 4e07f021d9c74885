"""The one place where handlers ask what the operator offers to a namespace."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.offered_resources import OfferedResources
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.namespace_offers import (
    NamespaceOffers,
    is_in_any,
    names_to_look_up,
    offers_to,
)
from k8s_neutron.kube.grant import GrantSpec
from k8s_neutron.kube.grant_record import CloudNames, GrantRecord
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import Namespace


class _Selected(NamedTuple):
    """A namespace, with the grants that are for it."""

    namespace: Namespace
    grants: tuple[GrantSpec, ...]


class Offers:
    """Answers from memory what is on offer to a namespace. No answer waits for a lock."""

    def __init__(
        self,
        settings: ControllerSettings,
        topology: CurrentTopology,
        namespaces: Informer[Namespace],
        record: GrantRecord,
    ) -> None:
        self._settings = settings
        self._topology = topology
        self._namespaces = namespaces
        self._listeners: list[Callable[[Collection[str]], object]] = []
        self._lock = threading.Lock()
        self._of_projects: Mapping[str, NamespaceOffers] = {}  # By namespace.
        self._names: dict[str, str] = {}  # By UID.
        self._selected: dict[str, _Selected] = {}  # By name.
        self._sums: dict[str, tuple[tuple[GrantSpec, ...], OfferedResources, NamespaceOffers]] = {}
        self.record = GrantRecord()
        self._granted = self.record.names  # This leaves out what is withdrawn.
        self.set_record(record)
        namespaces.add_batch_handler(self._follow_namespaces)

    def subscribe(self, listener: Callable[[], object]) -> None:
        """Call the listener whenever an offer has changed."""
        self._listeners.append(lambda names: listener())

    def subscribe_to_names(self, listener: Callable[[Collection[str]], object]) -> None:
        """Call the listener with the names of the namespaces whose offers have changed."""
        self._listeners.append(listener)

    def of(self, namespace: Namespace) -> NamespaceOffers:
        return self._sum(namespace.name, self.grants_of(namespace))

    def named(self, name: str) -> NamespaceOffers:
        """Return the offers to the namespace of this name, with the labels that the watch shows."""
        selected = self._selected.get(name)
        return self._sum(name, selected.grants if selected else self.record.selecting(name, None))

    def grants_of(self, namespace: Namespace) -> tuple[GrantSpec, ...]:
        selected = self._selected.get(namespace.name)
        if selected and selected.namespace.labels == namespace.labels:
            return selected.grants
        return self.record.selecting(namespace.name, namespace.labels)

    def set_record(self, record: GrantRecord) -> None:
        """Put these grants in force. The next read of the topology looks up what they name."""
        with self._lock:
            before, self.record = self.record, record
            self._granted = CloudNames.of(record.grants.values())
            self._topology.granted = names_to_look_up(record)
            edited = set(before.grants.values()) ^ set(record.grants.values())
            changed = [
                name
                for name, (namespace, _) in (list(self._selected.items()) if edited else ())
                if any(grant.selects(name, namespace.labels) for grant in edited)
                and self._select(namespace)
            ]
        self._notify(changed)

    def set_of_projects(self, offers: Mapping[str, NamespaceOffers]) -> None:
        """Offer the namespaces of these names what their tenant projects have."""
        with self._lock:
            before, self._of_projects = self._of_projects, offers
        self._notify([name for name in {*before, *offers} if before.get(name) != offers.get(name)])

    @property
    def group_ids(self) -> frozenset[str]:
        """The security groups that are on offer to any namespace."""
        further = (group.id for offers in self._of_projects.values() for group in offers.groups)
        return self._topology.latest.by_name.group_ids.union(further)

    @property
    def allows_any_pod_floating_ips(self) -> bool:
        further = (offers.allows_pod_floating_ips for offers in self._of_projects.values())
        granted = (grant.allows_pod_floating_ips for grant in self.record.grants.values())
        in_file = self._settings.pods.annotations.floating_namespaces
        return bool(in_file) or any(granted) or any(further)

    def further_subnets(self) -> Iterator[Selection]:
        """Yield the offered subnets that the topology lacks."""
        for offers in self._of_projects.values():
            yield from (*offers.subnets, *offers.extra_subnets)

    def includes_floating_ip(self, address: str) -> bool:
        """Return True if the floating IP is on offer to any namespace, or has just been."""
        is_in_file = is_in_any(address, self._settings.services.offered)
        return is_in_file or self.was_granted(address)

    def was_granted(self, address: str) -> bool:
        """Return True if a grant offers the floating IP, or did and it may still be in use."""
        return is_in_any(address, self._granted.floating_ips | self.record.withdrawn.floating_ips)

    def allows_floating_ip(self, name: str, address: str) -> bool:
        """Return True if the floating IP is on offer to this namespace, or open to all."""
        if self.named(name).has_floating_ip(address):
            return True
        services = self._settings.services
        is_granted = is_in_any(address, self._granted.floating_ips)
        is_reserved = is_granted or services.namespaces_offered(address)
        return is_in_any(address, services.offered) and not is_reserved

    def _sum(self, name: str, grants: tuple[GrantSpec, ...]) -> NamespaceOffers:
        found, last = self._topology.latest.by_name, self._sums.get(name)
        # Identity is compared, since equality would cost as much as all offers in the cluster.
        if last and last[0] is grants and last[1] is found:
            offers = last[2]
        else:
            offers = offers_to(name, grants, self._settings, found)
            if name in self._selected:
                self._sums[name] = grants, found, offers
        further = self._of_projects.get(name)
        return offers | further if further else offers

    def _follow_namespaces(self, uids: Sequence[str]) -> None:
        changed = []
        with self._lock:
            for uid in uids:
                if namespace := self._namespaces.get(uid):
                    self._names[uid] = namespace.name
                    changed += [namespace.name] if self._select(namespace) else []
                    continue
                selected = self._selected.get(self._names.pop(uid, ""))
                if selected and selected.namespace.uid == uid:  # Its successor may have come first.
                    del self._selected[selected.namespace.name]
                    self._sums.pop(selected.namespace.name, None)
        self._notify(changed)

    def _select(self, namespace: Namespace) -> bool:
        """Find the namespace's grants anew, and return True if they have changed."""
        before = self._selected.get(namespace.name)
        grants = self.record.selecting(namespace.name, namespace.labels)
        self._selected[namespace.name] = _Selected(namespace, grants)
        return grants != (before.grants if before else ())

    def _notify(self, names: Collection[str]) -> None:
        for listener in self._listeners if names else ():
            listener(names)
