"""The annotation k8s-neutron.io/floating-ip.

A floating IP belongs to a network and a MAC, so it follows a kept or restored port. The key is
defined in controller/security_group_choice.py, since a floating IP brings security groups with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address

from k8s_neutron.cloud.neutron.floating_ip_model import (
    FloatingIp,
    FloatingIpOwner,
    FloatingIpSpec,
    UnavailableError,
)
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.neutron.ports import POD, Port
from k8s_neutron.cloud.owner_keys import key_in
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.pod_annotations import FLOATING_NAMESPACES_OPTION
from k8s_neutron.config.services import EXTERNAL_OPTION
from k8s_neutron.config.shares import FLOATING_IPS
from k8s_neutron.controller import garbage_collector
from k8s_neutron.controller.annotation_values import Refusal, invalid, value_of
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.floating_ip_permits import FloatingIpPermits
from k8s_neutron.controller.security_group_choice import FLOATING_ANNOTATION, wants_floating_ip
from k8s_neutron.controller.share_holdings import CachedHoldings
from k8s_neutron.handlers.pod.annotations.annotation import (
    Annotation,
    PodCollaborators,
    pod_and_kept_ports,
)
from k8s_neutron.kube.pod import Pod, annotate
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.reasons import Reason

FLOATING_ADDRESS_ANNOTATION = "k8s-neutron.io/floating-ip-address"

_SECONDS_WITHOUT_A_PORT = 120  # The floating IP's port may be about to be restored.
_EMPTY_LISTS_AS_PROOF = 2  # A Neutron that has just restarted may list nothing.
_RELEASE_UNUSED = "unused-floating-ips"  # The only key for reconcile.


def parse(pod: Pod) -> str | None:
    """Return the address that the pod names, or None if Neutron is to choose."""
    text = value_of(pod, FLOATING_ANNOTATION)
    if text.lower() == "auto":
        return None
    try:
        return str(IPv4Address(text))
    except ValueError:
        raise invalid(pod, FLOATING_ANNOTATION, "Write auto, or an IPv4 address.") from None


def floating_ip_spec(pod: Pod, context: Context) -> FloatingIpSpec:
    """Return the floating IP that the pod asks for, or raise a Refusal if it may have none."""
    if not context.offers.named(pod.namespace).allows_pod_floating_ips:
        cause = "Floating IPs are not on offer to this namespace."
        fix = f"The operator can add it to {FLOATING_NAMESPACES_OPTION}, or write a NetworkGrant."
        raise Refusal(Reason.NOT_OFFERED, f"{cause} {fix}")
    address = parse(pod)
    network = context.topology.latest.services
    if network.external_id is None:
        cause = network.external_error or network.error or f"{EXTERNAL_OPTION} is not set."
        raise Refusal(Reason.NOT_OFFERED, f"There is no network for floating IPs. {cause}")
    return FloatingIpSpec(network.external_id, network.external_subnet_id, address)


class FloatingIpAnnotation(Annotation):
    """Attaches a floating IP to a pod's port, and shows its address in another annotation."""

    keys = (FLOATING_ANNOTATION,)
    written_keys = (FLOATING_ADDRESS_ANNOTATION,)

    def __init__(self, context: Context, collaborators: PodCollaborators) -> None:
        super().__init__(context, collaborators)
        permits = FloatingIpPermits(context, garbage_collector.POD)
        self._floating_ips = FloatingIps(
            context.project.owned,
            context.offers.includes_floating_ip,
            POD,
            FLOATING_ANNOTATION,
            permits=permits,
        )
        self._namespaces: dict[str, str] = {}  # By the owner of each floating IP being listed.
        self._share = CachedHoldings(context.shares, [FLOATING_IPS], self._floating_ips, self._look)
        self._floating_ips.reserve = lambda owner, kept: self._share.reserve(
            owner.uid, owner.namespace
        )
        context.shares.on_start(self._assume_shown_addresses)
        self._empty_lists = 0  # In a row.
        # Both are by the floating IP's owner.
        self._locks = KeyedLocks()
        self._portless_since: dict[str, float] = {}

    def is_requested(self, pod: Pod) -> bool:
        return wants_floating_ip(pod)

    def validate(self, pod: Pod) -> None:
        floating_ip_spec(pod, self.context)

    def apply(self, pod: Pod, port: Port) -> None:
        """Attach the floating IP. After a refused edit, the pod keeps the one that it has."""
        if not self.context.offers.named(pod.namespace).allows_pod_floating_ips:
            self.remove(pod, port)  # The operator has withdrawn the offer.
        desired = floating_ip_spec(pod, self.context)
        if all(family_of(address) != 4 for _, address in port.addresses):
            fix = "Remove the annotation, or use a namespace with an IPv4 subnet."
            raise Refusal(Reason.ADDRESS_UNAVAILABLE, f"Floating IPs are for IPv4 alone. {fix}")
        owner = replace(_owner_of(port, pod), namespace=pod.namespace)
        with self._locks.of(owner.uid):
            try:
                floating_ip = self._floating_ips.obtain(owner, desired)
                self._floating_ips.attach(owner, floating_ip, port.id)
            except UnavailableError as error:
                raise Refusal(error.reason, str(error)) from None
        self._show_address(pod, floating_ip.address)

    def is_applied(self, pod: Pod, port: Port) -> bool:
        if FLOATING_ADDRESS_ANNOTATION in pod.annotations:
            return True
        return self._floating_ips.has_ours(_owner_of(port))

    def remove(self, pod: Pod, port: Port) -> None:
        self._release(_owner_of(port, pod))
        self._show_address(pod, None)

    def before_delete(self, port: Port) -> None:
        self._release(_owner_of(port))

    def resync(self) -> None:
        """List the floating IPs. A cluster that has no use for them stops once it finds none."""
        has_any = bool(self._floating_ips.owners())
        is_in_use = self.context.offers.allows_any_pod_floating_ips or has_any
        if self._empty_lists >= _EMPTY_LISTS_AS_PROOF and not is_in_use:
            return
        ports = pod_and_kept_ports(self.context.project)
        owners_by_port = {port.id: _owner_of(port).uid for port in ports}
        self._namespaces = {_owner_of(port).uid: port.name.partition("/")[0] for port in ports}
        try:
            self._floating_ips.resync(owners_by_port, may_be_missing=not has_any)
            self._empty_lists = 0 if self._floating_ips.owners() else self._empty_lists + 1
        except CloudError as error:
            if is_in_use or error.status != 403:
                raise
        finally:
            self._namespaces = {}

    def resync_keys(self) -> list[str]:
        return [_RELEASE_UNUSED]

    def reconcile(self, key: str) -> None:
        """Release the floating IPs that have had no port for a while."""
        now = self.context.clock()
        portless = self._without_port(pod_and_kept_ports(self.context.project))
        owners = {str(floating_ip.owner) for floating_ip in portless}
        self._portless_since = {owner: self._portless_since.get(owner, now) for owner in owners}
        try_all(
            partial(self._release_portless, owner)
            for owner, since in self._portless_since.items()
            if now - since >= _SECONDS_WITHOUT_A_PORT
        )

    def unneeded_resources(self, staying: Sequence[Port]) -> Iterator[CloudResource]:
        for floating_ip in self._without_port(staying):
            yield CloudResource(
                "floatingip", floating_ip.id, floating_ip.address, "its pod is gone"
            )

    def _look(self, owner: str, cached: tuple[FloatingIp, ...]) -> tuple[str | None, int]:
        return self._namespaces.get(owner), sum(each.owner == owner for each in cached)

    def _assume_shown_addresses(self) -> None:
        """Count the addresses that pods show, since the first listing has yet to tell."""
        ports = self.context.project.pod_ports
        self._share.assume(
            (_owner_of(port).uid, pod.namespace)
            for pod in self.context.pods.snapshot().values()
            if FLOATING_ADDRESS_ANNOTATION in pod.annotations
            for port in ports.cached(pod.identity)
        )

    def _without_port(self, ports: Sequence[Port]) -> list[FloatingIp]:
        owners = set(self._floating_ips.owners())
        if not owners:
            return []
        return [
            floating_ip
            for owner in owners - {_owner_of(port).uid for port in ports}
            for floating_ip in self._floating_ips.cached(owner)
            if floating_ip.owner == owner
        ]

    def _release(self, owner: FloatingIpOwner) -> None:
        with self._locks.of(owner.uid):
            if self._floating_ips.has_ours(owner):
                self._floating_ips.release(owner)

    def _release_portless(self, owner: str) -> None:
        with self._locks.of(owner):
            self._floating_ips.release(FloatingIpOwner(owner))

    def _show_address(self, pod: Pod, address: str | None) -> None:
        if pod.annotations.get(FLOATING_ADDRESS_ANNOTATION) != address:
            annotate(self.context.kube, pod, FLOATING_ADDRESS_ANNOTATION, address)


def _owner_of(port: Port, pod: Pod | None = None) -> FloatingIpOwner:
    """In a tenant project, the address that the pod shows tells a borrowed one from others."""
    shown = pod.annotations.get(FLOATING_ADDRESS_ANNOTATION) if pod and port.project else None
    key = key_in(port.project, f"{port.network_id}/{port.mac}")
    return FloatingIpOwner(key, [port.id], named=[shown] if shown else [])
