"""Finds the Neutron hosts whose names differ from a Node's name only by the domain.

All evidence comes from Neutron, and none from a node, so a node cannot steer the result. Only an
administrator sees the agents. The role service sees the hosts of ports, and can try a binding.
"""

import contextlib
from collections.abc import Callable, Iterable

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.ports import NODE
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_MOST_DOMAINS = 16  # Each costs a trial.
_SECONDS_BETWEEN_SAMPLES = 60
_BINDING_FIELDS = ["id", "binding:host_id", "binding:vif_type"]
# A cloud without VMs still has a host for the gateway of the cluster's router.
_SAMPLED_PORTS = ({"device_owner": "network:router_gateway"}, {"status": "ACTIVE"})


def differ_by_domain(node: str, host: str) -> bool:
    """Return True if the names are the same, but for their case or a domain that one lacks."""
    node, host = node.lower(), host.lower()
    return node in (host, host.partition(".")[0]) or host == node.partition(".")[0]


def bound_hosts(ports: Iterable[Json]) -> set[str]:
    """Return the hosts to which Neutron has bound one of these ports."""
    failed = None, "unbound", "binding_failed"
    bound = (port for port in ports if port.get("binding:vif_type") not in failed)
    return {host for port in bound if (host := port.get("binding:host_id"))}


class HostSearch:
    """Asks Neutron which hosts could be a Node's. All Nodes share a sample of the cloud's hosts."""

    def __init__(self, owned: OwnedResources, clock: Callable[[], float]) -> None:
        self._owned = owned
        self._neutron = owned.neutron
        self._clock = clock
        self._sample: frozenset[str] = frozenset()
        self._next_sample = float("-inf")

    def candidates(self, node: str, uid: str, network_id: str) -> list[str]:
        """Return the hosts that exist, whether or not their agents are up.

        If a host has just the Node's name, it is the only candidate. Otherwise a node could get
        another host's ports by stopping its own agent.
        """
        sample = self._sampled_hosts()
        names = _names_to_try(node, sample)
        if node in sample or not names:
            return [node] if node in sample else []
        query = {"binding:host_id": [node, *names], "fields": _BINDING_FIELDS}
        known = sample | bound_hosts(self._neutron.search("port", **query))
        if node in known:
            return [node]
        return [name for name in names if name in known or self._binds(name, uid, network_id)]

    def _sampled_hosts(self) -> frozenset[str]:
        if self._clock() >= self._next_sample:
            hosts: set[str] = set()
            with contextlib.suppress(CloudError):
                hosts |= {agent["host"] for agent in self._neutron.search("agent")}
            for filters in _SAMPLED_PORTS:
                ports = self._neutron.first_page("port", fields=_BINDING_FIELDS, **filters)
                hosts |= bound_hosts(ports)
            self._sample = frozenset(hosts)
            self._next_sample = self._clock() + _SECONDS_BETWEEN_SAMPLES
        return self._sample

    def _binds(self, host: str, uid: str, network_id: str) -> bool:
        """Try a disabled port without addresses. The Node's handler deletes any leftover."""
        fields = {
            "name": "k8s-neutron-host-trial",
            "network_id": network_id,
            "fixed_ips": [],
            "security_groups": [],
            "admin_state_up": False,
            "binding:host_id": host,
        }
        port = self._owned.create("port", NODE, uid, **fields)
        self._neutron.delete_if_exists("port", port["id"])
        return bool(bound_hosts([port]))


def _names_to_try(node: str, sample: frozenset[str]) -> list[str]:
    """Return the Node's name without its domain, or else with each domain that the cloud has."""
    short, _, own_domain = node.partition(".")
    domains = set() if own_domain else {host.partition(".")[2] for host in sample} - {""}
    if len(domains) > _MOST_DOMAINS:
        raise Problem(
            Reason.AMBIGUOUS_HOST,
            f"Neutron cannot bind ports to {node}, and its hosts have over {_MOST_DOMAINS} "
            f"domains, too many to try. Set [neutron_defaults] host_map = {node}:HOST",
        )
    names = [short, *(f"{node}.{domain}" for domain in domains)]
    seen = {host for host in sample if differ_by_domain(node, host)}
    spelled = {host.lower() for host in seen}
    return sorted({*seen, *(name for name in names if name.lower() not in spelled)} - {node})
