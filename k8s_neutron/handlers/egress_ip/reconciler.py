"""Keeps each namespace's outgoing address, after the handler of its network has had its turn."""

from collections.abc import Iterable, Iterator
from functools import partial

from k8s_neutron.cloud.neutron.egress_routers import NAME_PREFIX
from k8s_neutron.config.namespaces import EGRESS_IPS_OPTION
from k8s_neutron.config.sections import ANY_NAMESPACE, NAMESPACE_PATTERN
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import NAMESPACE
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.egress_ip import spec
from k8s_neutron.handlers.egress_ip.router_builder import EgressRouterBuilder
from k8s_neutron.kube.namespace import EGRESS_IP_ANNOTATION, Namespace, show_addresses
from k8s_neutron.runtime.errors import ErrorCollector
from k8s_neutron.runtime.outcome import Outcome, Problem
from k8s_neutron.runtime.reasons import Reason


class EgressIpReconciler(ObjectReconciler[Namespace]):
    """Adds the outgoing address to the reconciler of the namespaces' networks.

    A namespace whose new value is refused keeps the address that it has, so a typo loses nothing.
    """

    kind = NAMESPACE

    def __init__(
        self,
        context: Context,
        of_networks: ObjectReconciler[Namespace],
        builder: EgressRouterBuilder,
    ) -> None:
        self._context = context
        self._routers = context.project.egress_routers
        self._gateways = context.egress_gateways
        self._of_networks = of_networks
        self._builder = builder

    def reconcile(self, namespace: Namespace) -> Outcome:
        errors = ErrorCollector()
        outcome = errors.take(partial(self._of_networks.reconcile, namespace))
        if not namespace.terminating:  # Its pods keep what they have until they are gone.
            errors.take(partial(self._reconcile_address, namespace))
            errors.take(partial(self._show, namespace))
        return errors.finish(outcome)

    def finalize(self, uid: str) -> Outcome:
        self._gateways.set_obstacle(uid, None)
        if requeue := self._of_networks.finalize(uid):
            return requeue
        self._builder.release(uid)
        return None

    def resync(self) -> None:
        self._of_networks.resync()

    def owners(self) -> Iterable[str]:
        return {*self._of_networks.owners(), *self._routers.namespace_uids()}

    def may_own(self, uid: str) -> bool:
        return self._of_networks.may_own(uid) or self._routers.may_exist(uid)

    def resources(self, uid: str) -> Iterator[CloudResource]:
        yield from self._of_networks.resources(uid)
        for router in self._routers.cached(uid):
            yield CloudResource("router", router.id, router.name, "its namespace is gone", uid)

    def unneeded_resources(self) -> Iterator[CloudResource]:
        """Describe the routers and router ports of namespaces that ask for no address any more."""
        cause = "its namespace asks for no outgoing address"
        for uid, namespace in sorted(self._context.namespaces.snapshot().items()):
            if not (namespace.egress_ip or namespace.terminating):
                state = self._builder.state(uid)
                for port in state.ports:
                    yield CloudResource("port", port.id, namespace.name, cause)
                for router in state.own_routers:
                    yield CloudResource("router", router.id, router.name, cause)

    def object_paths(self, uid: str) -> Iterator[str]:
        yield from self._of_networks.object_paths(uid)
        for router in self._routers.cached(uid):
            name = router.name.removeprefix(NAME_PREFIX)
            if name != ANY_NAMESPACE and NAMESPACE_PATTERN.fullmatch(name):
                yield f"/api/v1/namespaces/{name}"

    def is_idle(self, uid: str) -> bool:
        """A router's address cannot be had again."""
        return self._of_networks.is_idle(uid) and not self._routers.may_exist(uid)

    def _reconcile_address(self, namespace: Namespace) -> None:
        try:
            if namespace.egress_ip:
                self._ensure(namespace)
            else:
                self._builder.release(namespace.uid)
        except Problem as problem:
            self._gateways.set_obstacle(namespace.uid, problem)
            self._context.events.warn(namespace.subject, problem.reason, str(problem))
            if not isinstance(problem, Refusal):  # A resync or a new offer brings the key back.
                raise
        else:
            self._gateways.set_obstacle(namespace.uid, None)

    def _ensure(self, namespace: Namespace) -> None:
        context, asked = self._context, namespace.egress_ip
        self._gateways.ensure_inside()
        state, offered = self._builder.state(namespace.uid), context.offers.of(namespace).egress_ips
        spec.require_permitted(asked, offered, state)
        spec.require_possible(self._has_own_network(namespace), state.networks)
        if any(network.ipv4_subnets for network in state.networks):
            self._builder.ensure(namespace)
        elif not any(pool.version == 4 for pool in context.topology.latest.pools):
            raise spec.unavailable("pods have no IPv4 address, and Neutron has no SNAT for IPv6.")
        if asked not in offered:
            message = f"{EGRESS_IP_ANNOTATION}: {asked} is not on offer. The namespace keeps its"
            fix = f"address until the annotation changes. See {EGRESS_IPS_OPTION}."
            context.events.warn(namespace.subject, Reason.NOT_OFFERED, f"{message} {fix}")

    def _has_own_network(self, namespace: Namespace) -> bool:
        return self._context.topology.latest.per_namespace and not namespace.subnet

    def _show(self, namespace: Namespace) -> None:
        shown = self._builder.state(namespace.uid).shown
        if shown != namespace.shown:
            show_addresses(self._context.kube, namespace, shown)
