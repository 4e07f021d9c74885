"""The values that describe floating IPs, and what their handling must know of the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.floating_ip_tags import OwnerName
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

KEPT = "kept"  # The purpose of a floating IP that outlives its Service or Ingress.


@dataclass(frozen=True)
class FloatingIpSpec:
    """Where a floating IP is to come from, and its address if that is given."""

    network_id: str
    subnet_id: str | None = None
    address: str | None = None


@dataclass(frozen=True)
class FloatingIp:
    """A floating IP. Only one with our mark has an owner and a purpose."""

    id: str
    address: str
    network_id: str
    port_id: str | None
    owner: str | None
    purpose: str | None
    tags: frozenset[str]
    project: str = ""

    @property
    def is_kept(self) -> bool:
        return self.purpose == KEPT

    @property
    def owner_name(self) -> OwnerName | None:
        return floating_ip_tags.read_owner_name(self.tags) if self.owner else None

    @property
    def expiry(self) -> int | None:
        """The time at which a floating IP with a lost owner is deleted, in seconds since 1970."""
        return floating_ip_tags.read_expiry(self.tags) if self.is_kept else None

    @property
    def is_kept_for_good(self) -> bool:
        return self.is_kept and self.expiry is None


@dataclass(frozen=True)
class FloatingIpOwner:
    """A Service, an Ingress or a pod, as far as its floating IPs are concerned."""

    uid: str
    port_ids: Sequence[str] = ()  # The pod's port, or the ports of the load balancer's VIPs.
    named: Sequence[str] = ()  # The addresses in its spec and status, whose offer may have ended.
    # True makes the owner's floating IP outlive it. None leaves the floating IP's mark as it is.
    keeps_address: bool | None = None
    namespace: str = ""
    takes_kept: bool = False  # The owner may take over what a predecessor has kept for good.


class OwnerLookup(Protocol):
    """What the cluster knows of the Services or the Ingresses, by their UIDs."""

    def name_of(self, uid: str) -> OwnerName | None:
        """Return the object's name, or None if the informer lacks the object."""

    def is_confirmed(self, uid: str) -> bool:
        """Return True if the API server has the object now, whatever the informer says."""

    def expiry_if_lost(self, uid: str) -> int | None:
        """Return until when to keep the address of an object that is gone, but not seen deleted."""


class PermitChecker(Protocol):
    """Decides which floating IPs a namespace may have. A refusal is an UnavailableError."""

    def claim(self, owner: FloatingIpOwner, address: str, existing: FloatingIp | None) -> None:
        """Reserve an offered address for the owner's namespace."""

    def require_quota(self, namespace: str, held: Sequence[FloatingIp]) -> None:
        """Check that a namespace which has these floating IPs may get one more."""


class UnavailableError(Problem):
    """The owner cannot have the floating IP that it asks for."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.ADDRESS_UNAVAILABLE, message)
