"""Keeps a load balancer with L7 policies, and its floating IP, for each Ingress of our class."""

from collections.abc import Iterable, Iterator
from functools import partial

from k8s_neutron.cloud import mark
from k8s_neutron.cloud.barbican import Certificates
from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIpSpec
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.model import LoadBalancer, LoadBalancerSpec
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION
from k8s_neutron.controller.cloud_resource import SECRET, CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.floating_ip_owners import FloatingIpOwners
from k8s_neutron.controller.garbage_collector import INGRESS
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.ingress.spec import annotations, l7_policies
from k8s_neutron.handlers.ingress.spec.backend_pools import Services
from k8s_neutron.handlers.ingress.spec.load_balancer import (
    NAME_PREFIX,
    Encryption,
    plan_balancer,
    plan_members_only,
    require_network,
)
from k8s_neutron.handlers.ingress.tls import TlsUploader
from k8s_neutron.handlers.service.backends import ServiceBackends
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.ingress import Backend, Ingress, IngressClass, ingress_path, subject
from k8s_neutron.kube.pod import split_name
from k8s_neutron.kube.service import set_status_addresses
from k8s_neutron.runtime.errors import ErrorCollector, try_all
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem
from k8s_neutron.runtime.reasons import Reason

CONTROLLER = "k8s-neutron.io/ingress"
_SHIPPED_CLASS = "k8s-neutron"


class IngressReconciler(ObjectReconciler[Ingress]):
    """Keeps an Ingress's load balancer, floating IP and certificates."""

    kind = INGRESS

    def __init__(
        self,
        context: Context,
        ingresses: Informer[Ingress],
        classes: Informer[IngressClass],
        backends: ServiceBackends,
    ) -> None:
        project = context.project
        self._kube = context.kube
        self._events = context.events
        self._unknown_keys = context.unknown_keys
        self._topology = context.topology
        self._settings = context.settings.services
        self._ingresses = ingresses
        self._by_namespace = IndexedInformer(ingresses, lambda ingress: ingress.namespace)
        self._classes = classes
        self._backends = backends
        self._certificates = Certificates(project.barbican, project.owned.cluster)
        self._tls = TlsUploader(context.kube, self._certificates)
        self._resources = self.load_balancer_resources = self._build_resources(context)
        # By Ingress, the full names of the Services whose endpoints its pools follow.
        self._followed: dict[str, frozenset[str]] = {}
        self._plans = Memo(plan_balancer)
        self._member_plans = Memo(plan_members_only)
        self._annotations = Memo(annotations.read)
        self._route_checks = Memo(l7_policies.asks_for_all_routes_of)

    def reconcile(self, ingress: Ingress) -> Outcome:
        steps = ErrorCollector()
        if self._is_ours(ingress):
            outcome = steps.take(partial(self._serve, ingress, steps))
        else:
            outcome = steps.take(partial(self._delete_resources, ingress.uid, ingress))
        steps.take(partial(self._resources.read_members, ingress.uid))
        for problem in steps.problems:
            self._warn(ingress, problem)
        return steps.finish(outcome)

    def finalize(self, uid: str) -> Outcome:
        steps = ErrorCollector()
        outcome = steps.take(partial(self._delete_resources, uid, None))
        steps.take(partial(self._resources.read_members, uid))
        for problem in steps.problems:
            if not isinstance(problem, Outage):
                name = next((name for _, name in self._names(uid)), uid)
                self._events.warn(subject(name, uid), problem.reason, str(problem))
        return steps.finish(outcome)

    def resync(self) -> None:
        """A cluster that has no Ingress of our class asks the cloud just once."""
        self._tls.note_resync()
        ingresses = self._ingresses.snapshot().values()
        is_in_use = self.owners() or any(map(self._is_ours, ingresses))
        caches = self._resources.load_balancers, self._resources.floating_ips, self._certificates
        if is_in_use or not all(cache.is_listed for cache in caches):
            try_all([self._resources.resync, self._certificates.resync])

    def owners(self) -> set[str]:
        return self._resources.owners().union(self._certificates.owners())

    def may_own(self, uid: str) -> bool:
        return self._resources.may_have(uid) or self._certificates.may_exist(uid)

    def resources(self, uid: str) -> Iterator[CloudResource]:
        cause = "its Ingress is gone"
        yield from self._resources.resources_of(uid, cause)
        for certificate in self._certificates.cached(uid):
            yield CloudResource(SECRET, certificate.id, f"ingress/{uid}", cause, uid)

    def object_paths(self, uid: str) -> list[str]:
        return [ingress_path(namespace, name) for namespace, name in self._names(uid)]

    def hold(self, uid: str) -> None:
        self._forget(uid)
        self._resources.read_members(uid)

    def users_of_service(self, full_name: str) -> list[str]:
        """Return the UIDs of the Ingresses whose pools follow this Service's endpoints."""
        neighbours = self._by_namespace.of(full_name.partition("/")[0])
        uids = (ingress.uid for ingress in neighbours)
        return [uid for uid in uids if full_name in self._followed.get(uid, ())]

    def _build_resources(self, context: Context) -> LoadBalancerResources:
        project = context.project
        patience = self._settings.activation_timeout or providers.AMPHORA.pending_timeout
        return LoadBalancerResources(
            load_balancers=LoadBalancerCache(
                project.owned, project.octavia, mark.INGRESS, INGRESS_PROVIDER_OPTION
            ),
            floating_ips=FloatingIps(
                project.owned,
                offered=(),
                purpose=mark.INGRESS,
                owners=FloatingIpOwners(context, INGRESS, self._ingresses.get),
            ),
            vip_ports=VipPorts(project.owned, project.octavia, patience, context.clock),
            topology=context.topology,
            slices_of=self._slices_of,
            patience=patience,
            clock=context.clock,
        )

    def _is_ours(self, ingress: Ingress) -> bool:
        if ingress.class_name is None:
            classes = self._classes.snapshot().values()
            return {found.controller for found in classes if found.is_default} == {CONTROLLER}
        if found := self._classes.get(ingress.class_name):
            return found.controller == CONTROLLER
        # Applying our manifests afresh must not cost every Ingress its address.
        return ingress.class_name == _SHIPPED_CLASS and self._resources.may_have(ingress.uid)

    def _slices_of(self, uid: str) -> list[EndpointSlice]:
        names = self._followed.get(uid, ())
        return [found for name in names for found in self._backends.slices.of(name)]

    def _serve(self, ingress: Ingress, steps: ErrorCollector) -> Outcome:
        uid, tell = ingress.uid, partial(self._warn, ingress)
        self._unknown_keys.warn(ingress)
        is_public, flaws = self._annotations.call(uid, ingress.annotations)
        for flaw in flaws:
            tell(flaw)
        # This comes first, so that no fault of the Ingress or of Octavia leaves it open.
        if not is_public:
            steps.take(partial(self._withdraw, uid))
        provider = steps.take(partial(self._require_servable, ingress))
        if provider is None:
            return self._serve_as_it_is(ingress, is_public, steps)
        encryption = steps.take(partial(self._tls.provide, ingress, tell)) or Encryption(True, None)
        plan = self._plan(ingress, encryption, provider)
        syncer = self._resources.syncers.syncer(uid)
        outcome = syncer.ensure(plan, tell)
        if load_balancer := syncer.ready_load_balancer(plan):
            steps.take(partial(self._expose, ingress, load_balancer, is_public, outcome is None))
        if outcome is None and encryption.refs is not None:
            self._certificates.keep_only(uid, encryption.refs)
        return outcome

    def _require_servable(self, ingress: Ingress) -> Provider:
        """Return the provider, or raise the reason why the Ingress cannot be served as written."""
        provider = self._provider(ingress.uid)
        l7_policies.require_within_limits(ingress)
        require_network(self._topology.latest.services)
        return provider

    def _plan(
        self, ingress: Ingress, encryption: Encryption, provider: Provider
    ) -> LoadBalancerSpec:
        parts = self._resources.syncers.syncer(ingress.uid).last_read_children
        pools = l7_policies.backends_of_pools(ingress, parts)
        services = self._follow(ingress, [*ingress.backends, *pools.values()])
        facts = ingress, services, pools, encryption, provider, self._topology.latest.services
        plan, flaws = self._plans.call(ingress.uid, *facts)
        for flaw in flaws:
            self._warn(ingress, flaw)
        return plan

    def _serve_as_it_is(self, ingress: Ingress, is_public: bool, steps: ErrorCollector) -> Outcome:
        """Keep the routes that the load balancer has, and follow the endpoints and the exposure."""
        uid, tell = ingress.uid, partial(self._warn, ingress)
        if not self._resources.load_balancers.may_exist(uid):
            return None
        syncer = self._resources.syncers.syncer(uid)
        if (existing := syncer.fetch()) is None:
            return None
        load_balancer, parts = existing
        pools = l7_policies.backends_of_pools(ingress, parts)
        services = self._follow(ingress, pools.values())
        network = self._topology.latest.services
        plan, flaws = self._member_plans.call(uid, load_balancer, parts, services, pools, network)
        for flaw in flaws:
            tell(flaw)
        outcome = steps.take(partial(syncer.ensure, plan, tell))
        # A route that the Ingress has dropped must not become public.
        routing = parts.listeners, parts.policies, pools
        is_as_asked = is_public and self._route_checks.call(uid, ingress, *routing)
        if not (is_public and network.error) and not load_balancer.is_pending:
            steps.take(partial(self._expose, ingress, load_balancer, is_public, is_as_asked))
        return outcome

    def _follow(self, ingress: Ingress, backends: Iterable[Backend]) -> Services:
        """Return the backends' Services. From now on, a change of one wakes the Ingress."""
        short_names = filter(None, (backend.service for backend in backends))
        names = {name: f"{ingress.namespace}/{name}" for name in short_names}
        self._followed[ingress.uid] = frozenset(names.values())
        return {name: self._backends.named(full_name) for name, full_name in names.items()}

    def _forget(self, uid: str) -> None:
        for memo in (self._plans, self._member_plans, self._annotations, self._route_checks):
            memo.forget(uid)
        self._followed.pop(uid, None)
        self._tls.forget(uid)

    def _provider(self, uid: str) -> Provider:
        provider = providers.named(self._settings.ingress_provider, INGRESS_PROVIDER_OPTION)
        if not provider.is_proxy:
            flaw = f"The provider {provider.name} has no L7 policies to route by host and path."
            fix = f"The operator can set {INGRESS_PROVIDER_OPTION} to amphora."
            raise Problem(Reason.PROVIDER_LACKS_L7, f"{flaw} {fix}")
        if not self._resources.load_balancers.may_exist(uid):
            self._resources.load_balancers.require_provider(provider.name)
        return provider

    def _expose(
        self, ingress: Ingress, load_balancer: LoadBalancer, is_public: bool, is_done: bool
    ) -> None:
        """A new address leads only to a load balancer that is as planned."""
        network, address = self._topology.latest.services, str(load_balancer.vips[0].address)
        if is_public and network.external_error:
            raise Problem(Reason.BAD_SETTING, network.external_error)
        if is_public and network.external_id and ":" not in address:
            if not is_done and ingress.addresses in ((), (address,)):
                return
            holder, floating_ips = (
                self._resources.floating_ip_owner(ingress.uid),
                self._resources.floating_ips,
            )
            chosen = floating_ips.obtain(
                holder, FloatingIpSpec(network.external_id, network.external_subnet_id)
            )
            floating_ips.attach(holder, chosen, str(load_balancer.port_id))
            address = chosen.address
        if ingress.addresses != (address,):
            set_status_addresses(self._kube, ingress.path, ingress.uid, [{"ip": address}])

    def _withdraw(self, uid: str) -> None:
        self._resources.floating_ips.detach(self._resources.floating_ip_owner(uid))

    def _delete_resources(self, uid: str, ingress: Ingress | None) -> Outcome:
        """Delete all that was made for an Ingress that is gone, or has got another class."""
        self._forget(uid)
        if not self.may_own(uid):
            return None
        resources = self._resources
        ours = {each.address for each in resources.floating_ips.cached(uid)}
        ours |= {str(each.vips[0].address) for each in resources.load_balancers.cached(uid)}
        if ingress and ours.intersection(ingress.addresses):  # Its new controller may have written.
            set_status_addresses(self._kube, ingress.path, uid, [])
        resources.floating_ips.release(resources.floating_ip_owner(uid))
        if (wait := resources.syncers.release(uid)) is None:
            self._certificates.keep_only(uid, ())
        return wait

    def _names(self, uid: str) -> list[tuple[str, str]]:
        names = (
            e.name.removeprefix(NAME_PREFIX) for e in self._resources.load_balancers.cached(uid)
        )
        return list(filter(None, map(split_name, names)))

    def _warn(self, ingress: Ingress, problem: Problem) -> None:
        self._events.warn(ingress.subject, problem.reason, str(problem))
