"""Brings the load balancer of an Ingress to its spec, and then has it exposed."""

from functools import partial

from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.model import LoadBalancerSpec
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.handlers.ingress.addresses import IngressAddresses
from k8s_neutron.handlers.ingress.backends import IngressBackends
from k8s_neutron.handlers.ingress.spec import l7_policies
from k8s_neutron.handlers.ingress.spec.load_balancer import (
    Encryption,
    load_balancer_spec,
    members_only_spec,
    require_l7,
    require_network,
)
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.runtime.errors import ErrorCollector
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outcome, Problem


class IngressLoadBalancers:
    """Applies a whole Ingress, or only its endpoints if it cannot be served as written."""

    def __init__(
        self,
        context: Context,
        resources: LoadBalancerResources,
        backends: IngressBackends,
        addresses: IngressAddresses,
    ) -> None:
        self._events = context.events
        self._topology = context.topology
        self._settings = context.settings.services
        self._load_balancers = resources.load_balancers
        self._syncers = resources.syncers
        self._backends = backends
        self._addresses = addresses
        self._specs = Memo(load_balancer_spec)
        self._members_only_specs = Memo(members_only_spec)
        self._route_checks = Memo(l7_policies.asks_for_all_routes_of)

    def require_servable(self, ingress: Ingress) -> Provider:
        """Return the provider, or raise the reason why the Ingress cannot be served as written."""
        provider = providers.named(self._settings.ingress_provider, INGRESS_PROVIDER_OPTION)
        require_l7(provider)
        if not self._load_balancers.may_exist(ingress.uid):
            self._load_balancers.require_provider(provider.name)
        l7_policies.require_within_limits(ingress)
        require_network(self._topology.latest.services)
        return provider

    def ensure(
        self,
        ingress: Ingress,
        provider: Provider,
        encryption: Encryption,
        is_public: bool,
        steps: ErrorCollector,
    ) -> Outcome:
        """Converge the routes, certificates, members and address of a servable Ingress."""
        spec = self._spec(ingress, provider, encryption)
        syncer = self._syncers.syncer(ingress.uid)
        outcome = syncer.ensure(spec, partial(self._warn, ingress))
        if load_balancer := syncer.ready_load_balancer(spec):
            publish = partial(self._addresses.ensure, ingress, load_balancer)
            steps.take(partial(publish, is_public=is_public, is_as_asked=outcome is None))
        return outcome

    def ensure_members(self, ingress: Ingress, is_public: bool, steps: ErrorCollector) -> Outcome:
        """Keep the routes that the load balancer has, and converge its members and its address."""
        uid = ingress.uid
        if not self._load_balancers.may_exist(uid):
            return None
        syncer = self._syncers.syncer(uid)
        existing = syncer.fetch()
        if existing is None:
            return None
        load_balancer, children = existing
        pools = l7_policies.backends_of_pools(ingress, children)
        services = self._backends.follow(ingress, pools.values())
        network = self._topology.latest.services

        spec, warnings = self._members_only_specs.call(
            uid, load_balancer, children, services, pools, network
        )
        for warning in warnings:
            self._warn(ingress, warning)

        outcome = steps.take(partial(syncer.ensure, spec, partial(self._warn, ingress)))
        if load_balancer.is_pending or (is_public and network.error):
            return outcome
        is_as_asked = is_public and self._route_checks.call(
            uid, ingress, children.listeners, children.policies, pools
        )
        publish = partial(self._addresses.ensure, ingress, load_balancer)
        steps.take(partial(publish, is_public=is_public, is_as_asked=is_as_asked))
        return outcome

    def forget(self, uid: str) -> None:
        for memo in (self._specs, self._members_only_specs, self._route_checks):
            memo.forget(uid)
        self._backends.forget(uid)

    def _spec(
        self, ingress: Ingress, provider: Provider, encryption: Encryption
    ) -> LoadBalancerSpec:
        """Return the load balancer's spec, and warn of the backends that fall short."""
        children = self._syncers.syncer(ingress.uid).known.last_read_children
        pools = l7_policies.backends_of_pools(ingress, children)
        services = self._backends.follow(ingress, [*ingress.backends, *pools.values()])
        network = self._topology.latest.services
        spec, warnings = self._specs.call(
            ingress.uid, ingress, services, pools, encryption, provider, network
        )
        for warning in warnings:
            self._warn(ingress, warning)
        return spec

    def _warn(self, ingress: Ingress, problem: Problem) -> None:
        self._events.warn(ingress.subject, problem.reason, str(problem))
