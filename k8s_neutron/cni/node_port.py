"""Keeps the node on the port that the controller has signed for it, if there is one."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import node_map_name, own_node_map
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif import annotation
from k8s_neutron.vif.model import Interface, NodeVif
from k8s_neutron.vif.signing import PublicKeys, Untrusted

LOG = logging.getLogger(__name__)


class NodeDevice(Protocol):
    def ensure(self, vif: NodeVif) -> None: ...

    def is_served_by_ovn(self) -> bool: ...

    def remove(self) -> None: ...


class NodePort(PeriodicTask):
    """Its failure is just logged: pods can be plugged without the node's port."""

    def __init__(
        self,
        kube: Kube,
        node: str,
        keys: Callable[[], PublicKeys],
        link: NodeDevice,
        holding: Callable[[str], AbstractContextManager[object]],
    ) -> None:
        """holding keeps the sweep of pods' leftovers away from a port."""
        super().__init__("node-port", "This node's own port")
        self._node = node
        self._keys = keys
        self._link = link
        self._holding = holding
        self._is_known_absent = False
        self._document: str | None = None
        self.plugged: tuple[str, Interface] | None = None  # With the Node's UID.
        self.maps = Informer(kube, own_node_map(node))
        self.maps.add_handler(self._note_change)

    def _note_change(self, name: str) -> None:
        """Most are to the warm ports, and come just when pods are starting."""
        found = self.maps.get(name)
        before, self._document = self._document, found.document if found else None
        if self._document != before:
            self.enqueue()

    def _reconcile(self) -> None:
        name = node_map_name(self._node)
        found = self.maps.get(name)
        if found and found.document:
            try:
                vif = annotation.verify_node(found.document, self._keys(), self._node)
            except Untrusted as flaw:
                fix = "Check that k8s-neutron-controller runs."
                raise Problem("BadNodeMap", f"The ConfigMap {name} {flaw}. {fix}") from None
            self._is_known_absent = False
            with self._holding(vif.interface.port):
                self._link.ensure(vif)
            self.plugged = (found.owners[0], vif.interface) if found.owners else None
        elif self._is_known_absent:
            return
        elif self._link.is_served_by_ovn():
            # Then only the ConfigMap is gone, or the port is about to go. Probes need the port.
            LOG.debug("Keeping this node's port, although the ConfigMap %s has none", name)
        else:
            self._link.remove()
            self._is_known_absent = True
