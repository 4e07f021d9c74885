"""Keeps a load balancer with L7 policies, and its floating IP, for each Ingress of our class."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIpSpec
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.model import LoadBalancer, LoadBalancerSpec
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION, ServiceSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.handlers.ingress.spec import annotations, l7_policies, load_balancer
from k8s_neutron.handlers.ingress.spec.backend_pools import Services
from k8s_neutron.handlers.ingress.spec.load_balancer import NAME_PREFIX, Encryption
from k8s_neutron.handlers.ingress.tls import TlsUploader
from k8s_neutron.kube.annotation_keys import describe_unknown_keys
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.ingress import Backend, Ingress, ingress_path, subject
from k8s_neutron.kube.pod import split_name
from k8s_neutron.kube.service import Service, show_addresses
from k8s_neutron.runtime.errors import ErrorCollector
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue


@dataclass
class IngressReconciler:
    kube: Kube
    ingresses: Informer[Ingress]
    is_ours: Callable[[Ingress], bool]
    lookup: Callable[[str], tuple[Service | None, Sequence[EndpointSlice]]]
    events: EventRecorder
    topology: CurrentTopology
    resources: LoadBalancerResources
    tls: TlsUploader
    permit: Callable[[str], Requeue | None]
    settings: ServiceSettings
    # By Ingress, the full names of the Services whose endpoints its pools follow.
    followed: dict[str, frozenset[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._plans = Memo(load_balancer.plan_balancer)
        self._member_plans = Memo(load_balancer.plan_members_only)
        self._annotations = Memo(annotations.read)
        self._route_checks = Memo(l7_policies.asks_for_all_routes_of)

    def reconcile(self, uid: str) -> Outcome:
        ingress, steps = self.ingresses.get(uid), ErrorCollector()
        if ingress and self.is_ours(ingress):
            outcome = steps.take(partial(self._serve, ingress, steps))
        else:
            self._forget(uid)
            if not (self.resources.may_have(uid) or self.tls.certificates.may_exist(uid)):
                return None
            outcome = steps.take(partial(self._clear_away, uid, ingress))
        if self.resources.load_balancers.cached(uid):
            steps.take(
                self.resources.syncers.syncer(uid).survey
            )  # Until then, no pod's port can go.
        for problem in steps.problems:
            if ingress:
                self._warn(ingress, problem)
            elif not isinstance(problem, Outage):
                name = next((name for _, name in self._names(uid)), uid)
                self.events.warn(subject(name, uid), problem.reason, str(problem))
        # While the load balancer changes, it is not left waiting by a fault beside it.
        if steps.problems and outcome is None:
            raise steps.problems[0]
        return outcome

    def _serve(self, ingress: Ingress, steps: ErrorCollector) -> Outcome:
        uid, tell = ingress.uid, partial(self._warn, ingress)
        if ingress.unknown_keys:
            tell(Problem("AnnotationUnknown", describe_unknown_keys(ingress.unknown_keys)))
        is_public, flaws = self._annotations.call(uid, ingress.annotations)
        for flaw in flaws:
            tell(flaw)
        # This comes first, so that no fault of the Ingress or of Octavia leaves it open.
        if not is_public:
            steps.take(partial(self._withdraw, uid))
        provider = steps.take(partial(self._require_servable, ingress))
        if provider is None:
            return self._serve_as_it_is(ingress, is_public, steps)
        encryption = steps.take(partial(self.tls.provide, ingress, tell)) or Encryption(True, None)
        plan = self._plan(ingress, encryption, provider)
        syncer = self.resources.syncers.syncer(uid)
        outcome = syncer.ensure(plan, tell)
        if load_balancer := syncer.finished(plan):
            steps.take(partial(self._expose, ingress, load_balancer, is_public, outcome is None))
        if outcome is None and encryption.refs is not None:
            self.tls.certificates.keep_only(uid, encryption.refs)
        return outcome

    def _require_servable(self, ingress: Ingress) -> Provider:
        """Return the provider, or raise the reason why the Ingress cannot be served as written."""
        provider = self._provider(ingress.uid)
        l7_policies.require_within_limits(ingress)
        load_balancer.require_network(self.topology.now.services)
        return provider

    def _plan(
        self, ingress: Ingress, encryption: Encryption, provider: Provider
    ) -> LoadBalancerSpec:
        parts = self.resources.syncers.syncer(ingress.uid).last_read_parts
        pools = l7_policies.backends_of_pools(ingress, parts)
        services = self._follow(ingress, [*ingress.backends, *pools.values()])
        facts = ingress, services, pools, encryption, provider, self.topology.now.services
        plan, flaws = self._plans.call(ingress.uid, *facts)
        for flaw in flaws:
            self._warn(ingress, flaw)
        return plan

    def _serve_as_it_is(self, ingress: Ingress, is_public: bool, steps: ErrorCollector) -> Outcome:
        """Keep the routes that the load balancer has, and follow the endpoints and the exposure."""
        uid, tell = ingress.uid, partial(self._warn, ingress)
        if not self.resources.load_balancers.may_exist(uid):
            return None
        syncer = self.resources.syncers.syncer(uid)
        if (existing := syncer.fetch()) is None:
            return None
        load_balancer, parts = existing
        pools = l7_policies.backends_of_pools(ingress, parts)
        services = self._follow(ingress, pools.values())
        network = self.topology.now.services
        plan, flaws = self._member_plans.call(uid, load_balancer, parts, services, pools, network)
        for flaw in flaws:
            tell(flaw)
        outcome = steps.take(partial(syncer.ensure, plan, tell))
        # A route that the Ingress has dropped must not become public.
        routing = parts.listeners, parts.policies, pools
        is_as_asked = is_public and self._route_checks.call(uid, ingress, *routing)
        if not (is_public and network.flaw) and not load_balancer.is_pending:
            steps.take(partial(self._expose, ingress, load_balancer, is_public, is_as_asked))
        return outcome

    def _follow(self, ingress: Ingress, backends: Iterable[Backend]) -> Services:
        """Return the backends' Services. From now on, a change of one wakes the Ingress."""
        short_names = filter(None, (backend.service for backend in backends))
        names = {name: f"{ingress.namespace}/{name}" for name in short_names}
        self.followed[ingress.uid] = frozenset(names.values())
        return {name: self.lookup(full_name) for name, full_name in names.items()}

    def _forget(self, uid: str) -> None:
        for memo in (self._plans, self._member_plans, self._annotations, self._route_checks):
            memo.forget(uid)
        self.followed.pop(uid, None)
        self.tls.forget(uid)

    def _provider(self, uid: str) -> Provider:
        provider = providers.named(self.settings.ingress_provider, INGRESS_PROVIDER_OPTION)
        if not provider.is_proxy:
            flaw = f"The provider {provider.name} has no L7 policies to route by host and path."
            fix = f"The operator can set {INGRESS_PROVIDER_OPTION} to amphora."
            raise Problem("ProviderLacksL7", f"{flaw} {fix}")
        if not self.resources.load_balancers.may_exist(uid):
            self.resources.load_balancers.require_provider(provider.name)
        return provider

    def _expose(
        self, ingress: Ingress, load_balancer: LoadBalancer, is_public: bool, is_done: bool
    ) -> None:
        """A new address leads only to a load balancer that is as planned."""
        network, address = self.topology.now.services, str(load_balancer.vips[0].address)
        if is_public and network.external_flaw:
            raise Problem("BadSetting", network.external_flaw)
        if is_public and network.external_id and ":" not in address:
            if not is_done and ingress.addresses in ((), (address,)):
                return
            holder, floating_ips = self.resources.holder(ingress.uid), self.resources.floating_ips
            chosen = floating_ips.obtain(
                holder, FloatingIpSpec(network.external_id, network.external_subnet_id)
            )
            floating_ips.attach(holder, chosen, str(load_balancer.port_id))
            address = chosen.address
        if ingress.addresses != (address,):
            show_addresses(self.kube, ingress.path, ingress.uid, [{"ip": address}])

    def _withdraw(self, uid: str) -> None:
        self.resources.floating_ips.detach(self.resources.holder(uid))

    def _clear_away(self, uid: str, ingress: Ingress | None) -> Outcome:
        resources = self.resources
        if ingress is None and (wait := self.permit(uid)):
            return wait
        if ingress is None and self._is_alive(uid):
            return Requeue("the Ingress exists, which the watch has yet to tell")
        ours = {each.address for each in resources.floating_ips.cached(uid)}
        ours |= {str(each.vips[0].address) for each in resources.load_balancers.cached(uid)}
        if ingress and ours.intersection(ingress.addresses):  # Its new controller may have written.
            show_addresses(self.kube, ingress.path, uid, [])
        resources.floating_ips.release(resources.holder(uid))
        if (wait := resources.syncers.release(uid)) is None:
            self.tls.certificates.keep_only(uid, ())
        return wait

    def _is_alive(self, uid: str) -> bool:
        """Our cache may lag behind the controller that made the load balancer."""
        raws = (find(self.kube, ingress_path(*each)) for each in self._names(uid))
        return any(raw and raw["metadata"]["uid"] == uid for raw in raws)

    def _names(self, uid: str) -> list[tuple[str, str]]:
        names = (
            e.name.removeprefix(NAME_PREFIX) for e in self.resources.load_balancers.cached(uid)
        )
        return list(filter(None, map(split_name, names)))

    def _warn(self, ingress: Ingress, problem: Problem) -> None:
        self.events.warn(ingress.subject, problem.reason, str(problem))
