"""Keeps the node on the port that the controller has signed for it, if there is one."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import node_map_name, own_node_map
from k8s_neutron.kube.node_access import NodeAccess
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif import annotation
from k8s_neutron.vif.model import Interface, NodeVif
from k8s_neutron.vif.node_link import NodeOpenings
from k8s_neutron.vif.signing import PublicKeys, Untrusted

LOG = logging.getLogger(__name__)


class NodeDevice(Protocol):
    """What NodePort needs of vif.node_link.NodeLink."""

    def ensure(self, vif: NodeVif, openings: NodeOpenings) -> None: ...

    def is_wired(self) -> bool: ...

    def remove(self) -> None: ...


class NodePort(PeriodicTask):
    """Follows the node's ConfigMap. A failure stops no ADD, since pods do not need this port."""

    def __init__(
        self,
        kube: Kube,
        node: str,
        keys: Callable[[], PublicKeys],
        node_access: Informer[NodeAccess],
        link: NodeDevice,
        lock_port: Callable[[str], AbstractContextManager[object]],
    ) -> None:
        """Take lock_port to keep a resync away from the port while it is being connected."""
        super().__init__("node-port", "This node's own port")
        self._node = node
        self._keys = keys
        self._node_access = node_access
        self._link = link
        self._lock_port = lock_port
        self._is_known_absent = False
        self._document: str | None = None
        self.plugged: tuple[str, Interface] | None = None  # The Node's UID and its interface.
        self.maps = Informer(kube, own_node_map(node))
        self.maps.add_handler(self._note_change)
        node_access.add_handler(self._note_access)

    def _note_access(self, node: str) -> None:
        if node == self._node:
            self.enqueue()

    def _note_change(self, name: str) -> None:
        """Ignore changes to the warm ports, which are frequent just when pods are starting."""
        node_map = self.maps.get(name)
        document = node_map.document if node_map else None
        if document != self._document:
            self._document = document
            self.enqueue()

    def _reconcile(self) -> None:
        name = node_map_name(self._node)
        node_map = self.maps.get(name)
        if node_map and node_map.document:
            try:
                vif = annotation.verify_node(node_map.document, self._keys(), self._node)
            except Untrusted as error:
                fix = "Check that k8s-neutron-controller runs."
                raise Problem("BadNodeMap", f"The ConfigMap {name} {error}. {fix}") from None
            self._is_known_absent = False
            access = self._node_access.get(self._node) or NodeAccess(self._node)
            openings = NodeOpenings(
                access.internal_addresses, access.open_ports, access.dns_addresses
            )
            with self._lock_port(vif.interface.port):
                self._link.ensure(vif, openings)
            self.plugged = (node_map.owners[0], vif.interface) if node_map.owners else None
        elif self._is_known_absent:
            return
        elif self._link.is_wired():
            # So only the ConfigMap is gone, or the port is about to go. Probes need the port.
            LOG.debug("Keeping this node's port, although the ConfigMap %s has none", name)
        else:
            self._link.remove()
            self._is_known_absent = True
