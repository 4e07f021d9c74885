"""Puts a log's security group on the ports of pods, and takes it off them again."""

from collections.abc import Iterable
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.drop_logs import DropLogs, LogGroup
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.runtime.errors import try_all


class LogGroups:
    """Knows the groups that exist. The policies' handler lists them, and writes to the ports."""

    def __init__(self, owned: OwnedResources, policies: NetworkPolicyReconciler) -> None:
        self.logs = DropLogs(owned)
        self._neutron = owned.neutron
        self._policies = policies
        self._begun: set[str] = set()  # These owners may have a group that is not listed yet.
        self._released: set[str] = set()  # The last listing still has these.

    def owners(self) -> set[str]:
        listed = self._policies.group_lister.drop_log_owners
        self._released &= listed
        return self._begun | (listed - self._released)

    def ensure(self, owner: str, pod_ports: Iterable[Port]) -> list[Port]:
        """Have the drops at just these ports logged. Return those that can have the group."""
        self._begun.add(owner)
        logged = list(filter(self._can_have_group, pod_ports))
        self._set_ports(self.logs.ensure(owner), frozenset(port.id for port in logged))
        return logged

    def release(self, owner: str) -> None:
        for group in self.logs.fetch_groups(owner):
            self._set_ports(group, frozenset())
            self.logs.delete(group)
            with self._policies.state.lock:
                self._policies.state.observed.logged_ports.pop(group.id, None)
        self._begun.discard(owner)
        self._released.add(owner)

    def _can_have_group(self, port: Port) -> bool:
        """Neutron refuses a group without port security, and ours beside a stateless one."""
        listed = self._policies.state.observed.other_groups.by_id
        groups = (listed[group_id] for group_id in port.group_ids if group_id in listed)
        return port.has_security and all(group.is_stateful for group in groups)

    def _set_ports(self, group: LogGroup, port_ids: frozenset[str]) -> None:
        with self._policies.state.lock:
            self._policies.state.observed.logged_ports[group.id] = port_ids
        present = ports.ids_with_group(self._neutron, group.id)
        update = self._policies.port_groups.update_service_groups
        try_all(partial(update, port_id) for port_id in sorted(port_ids ^ present))
