"""Binds the QoS policy with a pod's limits to its port."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.cloud.neutron.qos import QosPolicies, QosPolicy, Rates
from k8s_neutron.cloud.session import BROKEN_POLICY, CloudError
from k8s_neutron.handlers.pod.annotations import reading
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.reasons import Reason

_SECONDS_UNTIL_NEXT_TRY = 600
_FIX = "The cloud needs Neutron's QoS plugin, with etc/neutron/k8s-neutron-qos.yaml."


@dataclass
class Bandwidth:
    """These annotations are not ours, and pods have started with them on clouds without QoS."""

    policies: QosPolicies
    ports: OwnedPorts
    events: EventRecorder
    clock: Callable[[], float]
    on_unused: Callable[[], object]

    def __post_init__(self) -> None:
        self._locks = KeyedLocks()
        self._refusal, self._refused_at = "", float("-inf")

    def concerns(self, port: Port) -> bool:
        return self.policies.is_cached(port.qos_id)

    def ensure(self, pod: Pod, port: Port) -> None:
        if any(rates := reading.rates(pod)):
            if flaw := self._limit(port, rates):
                self.events.warn(pod.subject, Reason.BANDWIDTH_NOT_LIMITED, flaw)
        else:
            self.lift(port)

    def lift(self, port: Port) -> None:
        if self.concerns(port):
            self.ports.change(port, qos_policy_id=None)
            self.on_unused()

    def list_cloud(self) -> None:
        if self.policies.owners() or not self.policies.is_listed:
            self.policies.resync()

    def unused(self, ports: Collection[Port]) -> list[QosPolicy]:
        used = {each.qos_id for each in ports}
        return [each for each in self.policies.all() if each.id not in used]

    def collect(self, ports: Collection[Port]) -> None:
        try_all(partial(self._delete, each) for each in self.unused(ports))

    def _delete(self, policy: QosPolicy) -> None:
        with self._locks.of(policy.owner):
            self.policies.delete_unless_used(policy)

    def _limit(self, port: Port, rates: Rates) -> str | None:
        """Returns why not."""
        if port.has_network_qos or (port.qos_id and not self.policies.is_ours(port.qos_id)):
            self.lift(port)
            return "Its port or network has the operator's QoS policy, which ours would replace."
        is_news = not any(each.id == port.qos_id for each in self.policies.cached(rates.owner))
        if is_news and self.clock() - self._refused_at < _SECONDS_UNTIL_NEXT_TRY:
            return self._refusal
        with self._locks.of(rates.owner):
            try:
                policy_id = self.policies.ensure(rates)
            except CloudError as error:
                if error.status != 403 and error.kind not in ("HTTPNotFound", BROKEN_POLICY):
                    raise
                self._refusal, self._refused_at = f"{error} {_FIX}", self.clock()
                self.on_unused()  # The refusal may be of its rules alone.
                return self._refusal
            if port.qos_id != policy_id:
                self.ports.change(port, qos_policy_id=policy_id)
                if port.qos_id:
                    self.on_unused()
        return None
