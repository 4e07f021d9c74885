"""Decides which floating IPs a namespace may have, so that no tenant robs or starves another.

An offered address belongs to the namespace that the offer names, or else to the first one that uses
it, for as long as that namespace exists. What a namespace keeps or claims beyond its present
Services counts against its ResourceQuota of Services.
"""

from collections.abc import Mapping, Sequence

from k8s_neutron.cloud.neutron.floating_ip_model import (
    FloatingIp,
    FloatingIpOwner,
    UnavailableError,
)
from k8s_neutron.config.services import FLOATING_OPTION
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import SERVICE
from k8s_neutron.kube import floating_ip_claims
from k8s_neutron.kube.client import find
from k8s_neutron.kube.floating_ip_claims import FloatingIpClaim
from k8s_neutron.kube.resource_quota import read_load_balancer_quota

_MOST_NAMED = 5


class FloatingIpPermits:
    """Grants floating IPs to the holders of one kind, which is Service or Pod."""

    def __init__(self, context: Context, kind: str) -> None:
        self._kube = context.kube
        self._neutron = context.project.neutron
        self._owned = context.project.owned
        self._settings = context.settings.services
        self._offers = context.offers
        self._kind = kind
        self._recorded_holders: dict[str, str] = {}  # By address, to save reads of the claims.

    def claim(self, holder: FloatingIpOwner, address: str, existing: FloatingIp | None) -> None:
        """Reserve an offered address for the holder's namespace, unless it is another's."""
        is_attached = existing is not None and existing.port_id in holder.port_ids
        is_held = is_attached or (existing is not None and existing.owner == holder.uid)
        if not self._offers.allows_floating_ip(holder.namespace, address):
            if not self._offers.was_granted(address):
                raise _taken(address, holder)
            if not is_held:  # The end of a grant leaves an address with its holder.
                raise _not_granted(address)
            return
        if self._settings.namespaces_offered(address):
            return
        if is_held and self._recorded_holders.get(address) == holder.uid:
            return
        with self._neutron.floating_ip_locks.of(address):
            claims = floating_ip_claims.read(self._kube)
            if not is_held and self._belongs_to_another_namespace(
                holder, address, claims.get(address), existing
            ):
                raise _taken(address, holder)
            wanted = FloatingIpClaim(holder.namespace, self._kind)
            if claims.get(address) != wanted:
                released = dict.fromkeys(self._claims_over_quota(holder, wanted, claims))
                floating_ip_claims.write(self._kube, {**released, address: wanted})
            self._recorded_holders[address] = holder.uid

    def require_quota(self, namespace: str, held: Sequence[FloatingIp]) -> None:
        """Refuse one more floating IP if the kept ones would take the namespace past its quota."""
        kept = [floating for floating in held if floating.is_kept]
        quota = read_load_balancer_quota(self._kube, namespace) if kept else None
        if quota and len(held) >= quota.limit:
            names = ", ".join(f"{ip.address} for {ip.owner_name}" for ip in kept[:_MOST_NAMED])
            raise UnavailableError(
                f"The ResourceQuota {quota.name} allows {quota.limit} floating IPs, and this "
                f"namespace has {len(held)}, since it keeps {names}. To take one over, set "
                "loadBalancerIP to it and the annotation keep-floatingip to true, or to false to "
                "have it deleted with this Service."
            )

    def _belongs_to_another_namespace(
        self,
        holder: FloatingIpOwner,
        address: str,
        claim: FloatingIpClaim | None,
        existing: FloatingIp | None,
    ) -> bool:
        """Return True if another namespace has claimed or kept the address, and still exists."""
        user = claim or (existing.owner_name if existing else None)
        if user is None or user.namespace == holder.namespace:
            return False
        if not self._offers.allows_floating_ip(user.namespace, address):
            return False  # The operator has moved the offer.
        return find(self._kube, f"/api/v1/namespaces/{user.namespace}") is not None

    def _claims_over_quota(
        self,
        holder: FloatingIpOwner,
        wanted: FloatingIpClaim,
        claims: Mapping[str, FloatingIpClaim],
    ) -> list[str]:
        """Return the unused addresses that the namespace gives up in order to claim one more."""
        earlier = sorted(address for address, claim in claims.items() if claim == wanted)
        if not earlier or self._kind != SERVICE:
            return []
        quota = read_load_balancer_quota(self._kube, holder.namespace)
        if quota is None or len(earlier) < quota.limit:
            return []
        neutron = self._owned.neutron_in(self._owned.project_of(holder.uid))
        listed = neutron.search("floatingip", project_id=neutron.project_id)
        in_use = {
            raw["floating_ip_address"]
            for raw in listed
            if raw.get("port_id") and raw["port_id"] not in holder.port_ids
        }
        unused = [address for address in earlier if address not in in_use]
        return unused[: len(earlier) + 1 - quota.limit]


def _not_granted(address: str) -> UnavailableError:
    return UnavailableError(
        f"The floating IP {address} is not on offer to this namespace. Choose another, or have "
        "the operator add it to the floatingIPs of a NetworkGrant."
    )


def _taken(address: str, holder: FloatingIpOwner) -> UnavailableError:
    return UnavailableError(
        f"The floating IP {address} belongs to another namespace. Choose another, or have the "
        f"operator write {holder.namespace}:{address} in {FLOATING_OPTION}."
    )
