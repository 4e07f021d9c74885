"""Decides which network a namespace's new pods are to be on. No I/O."""

from dataclasses import dataclass

from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason


@dataclass(frozen=True)
class NamespaceSpec:
    """What is to become of a namespace's own network, and what its author should be told."""

    needs_own_network: bool = False
    # Only an annotation does this. A change of the operator's default leaves networks in place.
    gives_up_own_network: bool = False
    warning: Problem | None = None


def plan(namespace: Namespace, topology: Topology) -> NamespaceSpec:
    """Raise a Problem if the namespace names a subnet that is not on offer."""
    if namespace.terminating:
        return NamespaceSpec()  # Its pods may run for a long time yet.
    existing = choose_subnets(namespace.subnet, topology)
    if existing is None:
        return NamespaceSpec(needs_own_network=True)
    if not namespace.subnet:
        return NamespaceSpec()
    unrouted = [subnet for subnet in existing.subnets if not topology.is_routed(subnet)]
    warning = _not_routed(unrouted[0].cidr) if unrouted else None
    return NamespaceSpec(gives_up_own_network=True, warning=warning)


def _not_routed(cidr: str) -> Problem:
    return Problem(
        Reason.SUBNET_NOT_ROUTED,
        f"{cidr} is not on the cluster's router, so nodes and other namespaces may not reach "
        "these pods. The operator can connect it: k8s-neutron bootstrap",
    )
