"""Keeps a load balancer with L7 policies, and its floating IP, for each Ingress of our class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from k8s_neutron.cloud.balancers import providers
from k8s_neutron.cloud.balancers.model import Balancer
from k8s_neutron.cloud.balancers.providers import Provider
from k8s_neutron.cloud.floating_ips import Wish
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION, ServiceSettings
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.estate import Estate
from k8s_neutron.handlers.ingress import balancer_plan, route_plan
from k8s_neutron.handlers.ingress.balancer_plan import NAME_PREFIX, Encryption, Lookup
from k8s_neutron.handlers.ingress.tls import Tls
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.ingress import Ingress, ingress_path, subject
from k8s_neutron.kube.pod import split_name
from k8s_neutron.kube.service import show_addresses
from k8s_neutron.runtime.each import Steps
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Wait


@dataclass
class IngressHandler:
    kube: Kube
    ingresses: Cache[Ingress]
    is_ours: Callable[[Ingress], bool]
    lookup: Lookup
    events: Events
    topology: CurrentTopology
    estate: Estate
    tls: Tls
    permit: Callable[[str], Wait | None]
    settings: ServiceSettings

    def reconcile(self, uid: str) -> Outcome:
        ingress, steps = self.ingresses.get(uid), Steps()
        if ingress and self.is_ours(ingress):
            outcome = steps.take(partial(self._serve, ingress, steps))
        elif self.estate.may_have(uid) or self.tls.certificates.may_exist(uid):
            outcome = steps.take(partial(self._clear_away, uid, ingress))
        else:
            return None
        if self.estate.balancers.remembered(uid):
            steps.take(self.estate.fleet.keeper(uid).survey)  # Until then, no pod's port can go.
        for problem in steps.problems:
            if ingress:
                self._tell(ingress, problem)
            elif not isinstance(problem, Outage):
                name = next((name for _, name in self._names(uid)), uid)
                self.events.warn(subject(name, uid), problem.reason, str(problem))
        # While the load balancer changes, it is not left waiting by a fault beside it.
        if steps.problems and outcome is None:
            raise steps.problems[0]
        return outcome

    def _serve(self, ingress: Ingress, steps: Steps) -> Outcome:
        uid, tell = ingress.uid, partial(self._tell, ingress)
        provider = self._provider(uid)
        route_plan.require_within_limits(ingress)
        encryption = steps.take(partial(self.tls.provide, ingress, tell)) or Encryption(True, None)
        network = self.topology.now.services
        plan, flaws = balancer_plan.plan_balancer(
            ingress, self.lookup, encryption, provider, network
        )
        for flaw in flaws:
            tell(flaw)
        if not (is_public := balancer_plan.is_public(ingress)):
            steps.take(partial(self._withdraw, uid))
        keeper = self.estate.fleet.keeper(uid)
        outcome = keeper.ensure(plan, tell)
        if balancer := keeper.finished(plan):
            steps.take(partial(self._expose, ingress, balancer, is_public, outcome is None))
        if outcome is None and encryption.refs is not None:
            self.tls.certificates.keep_only(uid, encryption.refs)
        return outcome

    def _provider(self, uid: str) -> Provider:
        provider = providers.named(self.settings.ingress_provider, INGRESS_PROVIDER_OPTION)
        if not provider.is_proxy:
            flaw = f"The provider {provider.name} has no L7 policies to route by host and path."
            fix = f"The operator can set {INGRESS_PROVIDER_OPTION} to amphora."
            raise Problem("ProviderLacksL7", f"{flaw} {fix}")
        if not self.estate.balancers.may_exist(uid):
            self.estate.balancers.require_provider(provider.name)
        return provider

    def _expose(self, ingress: Ingress, balancer: Balancer, is_public: bool, is_done: bool) -> None:
        """A new address leads only to a load balancer that is as planned."""
        network, address = self.topology.now.services, str(balancer.vips[0].address)
        if is_public and network.external_flaw:
            raise Problem("BadSetting", network.external_flaw)
        if is_public and network.external_id and ":" not in address:
            if not (is_done or ingress.addresses):
                return
            holder, floating_ips = self.estate.holder(ingress.uid), self.estate.floating_ips
            chosen = floating_ips.obtain(
                holder, Wish(network.external_id, network.external_subnet_id)
            )
            floating_ips.attach(holder, chosen, str(balancer.port_id))
            address = chosen.address
        if ingress.addresses != (address,):
            show_addresses(self.kube, ingress.path, ingress.uid, [{"ip": address}])

    def _withdraw(self, uid: str) -> None:
        self.estate.floating_ips.detach(self.estate.holder(uid))

    def _clear_away(self, uid: str, ingress: Ingress | None) -> Outcome:
        estate = self.estate
        if ingress is None and (wait := self.permit(uid)):
            return wait
        if ingress is None and self._is_alive(uid):
            return Wait("the Ingress exists, which the watch has yet to tell")
        ours = {each.address for each in estate.floating_ips.remembered(uid)}
        ours |= {str(each.vips[0].address) for each in estate.balancers.remembered(uid)}
        if ingress and ours.intersection(ingress.addresses):  # Its new controller may have written.
            show_addresses(self.kube, ingress.path, uid, [])
        estate.floating_ips.release(estate.holder(uid))
        if (wait := estate.fleet.release(uid)) is None:
            self.tls.certificates.keep_only(uid, ())
        return wait

    def _is_alive(self, uid: str) -> bool:
        """Our cache may lag behind the controller that made the load balancer."""
        raws = (find(self.kube, ingress_path(*each)) for each in self._names(uid))
        return any(raw and raw["metadata"]["uid"] == uid for raw in raws)

    def _names(self, uid: str) -> list[tuple[str, str]]:
        names = (e.name.removeprefix(NAME_PREFIX) for e in self.estate.balancers.remembered(uid))
        return list(filter(None, map(split_name, names)))

    def _tell(self, ingress: Ingress, problem: Problem) -> None:
        self.events.warn(ingress.subject, problem.reason, str(problem))
