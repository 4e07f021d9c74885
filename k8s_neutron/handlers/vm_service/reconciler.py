"""Brings the EndpointSlices of a Service of VMs in line with the ports that Neutron has."""

from collections.abc import Callable, Container, Sequence
from itertools import chain

from k8s_neutron.cloud.neutron.vm_ports import PortQuery
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.vm_service import spec
from k8s_neutron.kube import vm_slices
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.service import SERVICES_BY_UID, Service
from k8s_neutron.kube.vm_slices import VmSlice
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

_HOLDER = "vm-service/"


class VmServiceReconciler(Reconciler):
    """Takes the full names of Services. While the ports are unknown, the slices stay."""

    def __init__(self, context: Context, has_listed: Callable[[str], bool]) -> None:
        """has_listed says whether a tenant project's security groups have ever been listed."""
        self._has_listed = has_listed
        self.services = IndexedInformer(
            context.informer(SERVICES_BY_UID),
            lambda service: service.full_name if service.has_vms else None,
        )
        self.slices = IndexedInformer(
            context.informer(ENDPOINT_SLICES_BY_UID),
            lambda listed: listed.service if listed.is_of_vms else None,
        )
        self._context = context
        self._vm_ports = context.vm_ports

    def keys_in(self, namespaces: Container[str]) -> list[str]:
        return [key for key in self.services.values() if key.partition("/")[0] in namespaces]

    def keys_holding(self, query: PortQuery) -> list[str]:
        holders = self._vm_ports.holders_of(query)
        return [holder.removeprefix(_HOLDER) for holder in holders if holder.startswith(_HOLDER)]

    def resync_keys(self) -> set[str]:
        return {*self.services.values(), *self.slices.values()}

    def reconcile(self, key: str) -> Outcome:
        service = next(reversed(self.services.of(key)), None)
        if service is None:
            self._vm_ports.hold(_HOLDER + key, ())
            self._delete_others(key, ())
            return None
        if (wanted := self._wanted_slices(service)) is None:
            return None  # The ports' first answer, or else a resync, queues the key again.
        try:
            self._write(service, wanted)
            self._delete_others(key, {each.name for each in wanted})
        except KubeError as error:
            if error.status in (404, 409):
                return Requeue("the watch has yet to show a change of the slices")
            self._warn(service, error)
            raise
        return None

    def _wanted_slices(self, service: Service) -> list[VmSlice] | None:
        """Return None if the ports or the offers are not known."""
        context = self._context
        project = context.namespace_projects.named(service.namespace)
        try:
            offered = context.offers.named(service.namespace).groups
            queries = spec.queries_for(service, offered, project)
        except Refusal as refusal:
            if refusal.reason == Reason.NOT_OFFERED and project and not self._has_listed(project):
                return None  # The group may be that project's own.
            self._warn(service, refusal)
            queries = []
        self._vm_ports.hold(_HOLDER + service.full_name, queries, service.namespace)
        answers = [self._vm_ports.ports(query) for query in queries]
        if None in answers:
            return None
        ports = sorted(set(chain.from_iterable(filter(None, answers))))
        slices, warnings = spec.backends(service, ports, self._known_networks())
        for warning in warnings:
            self._warn(service, warning)
        return slices

    def _known_networks(self) -> spec.KnownNetworks:
        project, topology = self._context.project, self._context.topology.latest
        configured = (subnet for selection in topology.configured for subnet in selection.subnets)
        subnet_ids = {subnet.id for subnet in (*configured, *project.networks.subnets())}
        return spec.KnownNetworks(
            subnet_ids | project.routed_subnet_ids, project.neutron.project_id
        )

    def _write(self, service: Service, wanted: Sequence[VmSlice]) -> None:
        present = {listed.name: listed for listed in self.slices.of(service.full_name)}
        for each in wanted:
            if each.name not in present:
                vm_slices.create(self._context.kube, service, each)
            elif not each.matches(present[each.name]):
                vm_slices.update(self._context.kube, present[each.name], each)

    def _delete_others(self, key: str, names: Container[str]) -> None:
        for listed in self.slices.of(key):
            if listed.name not in names:
                vm_slices.delete_if_exists(self._context.kube, listed)

    def _warn(self, service: Service, problem: Problem) -> None:
        self._context.events.warn(service.subject, problem.reason, str(problem))
