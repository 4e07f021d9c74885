"""The annotations kubernetes.io/ingress-bandwidth and kubernetes.io/egress-bandwidth.

These keys are Kubernetes' own, and manifests bring them along to clouds without QoS. A pod
therefore starts even if Neutron cannot limit it.
"""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial

from k8s_neutron.cloud.neutron import qos
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.qos import MOST_KBPS, QosPolicies, QosPolicy, Rates
from k8s_neutron.cloud.session import BROKEN_POLICY, CloudError
from k8s_neutron.controller.annotation_values import invalid, value_of
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.pod.annotations.annotation import (
    Annotation,
    PodCollaborators,
    pod_and_kept_ports,
)
from k8s_neutron.kube.pod import BANDWIDTH_ANNOTATIONS, Pod
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.reasons import Reason

_QUANTITY = re.compile(
    r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
    r"(?:([KMGTPE])i|([mkMGTPE])|[eE]([+-]?[0-9]{1,2}))?"
)
_MIN_BITS, _MAX_BITS = 10**3, 10**15  # kubelet accepts rates in this range.
_SECONDS_UNTIL_NEXT_TRY = 600
_FIX = (
    "The cloud needs Neutron's QoS plugin, with the policy that this prints: "
    "k8s-neutron print-file k8s-neutron-qos.yaml"
)
_DELETE_UNUSED = "unused-qos-policies"  # The only key for reconcile.


def parse(pod: Pod) -> Rates:
    """Return the pod's limits in kbit/s. A direction without a limit has 0."""
    ingress, egress = BANDWIDTH_ANNOTATIONS
    return Rates(_kbps(pod, ingress), _kbps(pod, egress))


class BandwidthAnnotation(Annotation):
    """Gives a pod's port the QoS policy with its limits. Pods with equal limits share a policy."""

    keys = BANDWIDTH_ANNOTATIONS

    def __init__(self, context: Context, collaborators: PodCollaborators) -> None:
        super().__init__(context, collaborators)
        self._policies = QosPolicies(context.project.owned)
        self._ports = context.project.pod_ports
        self._locks = KeyedLocks()  # By the policy's owner, which stands for its rates.
        self._last_refusal = ""
        self._refused_at = float("-inf")

    def validate(self, pod: Pod) -> None:
        parse(pod)

    def apply(self, pod: Pod, port: Port) -> None:
        if obstacle := self._limit(port, parse(pod)):
            self.context.events.warn(pod.subject, Reason.BANDWIDTH_NOT_LIMITED, obstacle)

    def is_applied(self, pod: Pod, port: Port) -> bool:
        return self._policies.is_cached(port.qos_id)

    def remove(self, pod: Pod, port: Port) -> None:
        self._remove_policy(port)

    def before_keep(self, port: Port) -> None:
        self._remove_policy(port)

    def after_delete(self, port: Port) -> None:
        if self._policies.is_cached(port.qos_id):
            self.enqueue(_DELETE_UNUSED)

    def resync(self) -> None:
        if self._policies.owners() or not self._policies.is_listed:
            self._policies.resync()

    def resync_keys(self) -> list[str]:
        return [_DELETE_UNUSED]

    def reconcile(self, key: str) -> None:
        unused = self._unused_policies(pod_and_kept_ports(self.context.project))
        try_all(partial(self._delete, policy) for policy in unused)

    def unneeded_resources(self, staying: Sequence[Port]) -> Iterator[CloudResource]:
        for policy in self._unused_policies(staying):
            yield CloudResource(qos.KIND, policy.id, policy.name, "no pod needs it")

    def _limit(self, port: Port, rates: Rates) -> str | None:
        """Give the port the policy with these rates, or return why that cannot be done."""
        if port.has_network_qos or (port.qos_id and not self._policies.is_ours(port.qos_id)):
            self._remove_policy(port)
            return (
                "The pod's port or network has the operator's QoS policy, "
                "which the controller does not replace."
            )
        is_limited = any(policy.id == port.qos_id for policy in self._policies.cached(rates.owner))
        if not is_limited and self.context.clock() - self._refused_at < _SECONDS_UNTIL_NEXT_TRY:
            return self._last_refusal
        with self._locks.of(rates.owner):
            try:
                policy_id = self._policies.ensure(rates)
            except CloudError as error:
                if error.status != 403 and error.kind not in ("HTTPNotFound", BROKEN_POLICY):
                    raise
                self._last_refusal = f"{error} {_FIX}"
                self._refused_at = self.context.clock()
                self.enqueue(_DELETE_UNUSED)  # Neutron may have refused only the policy's rules.
                return self._last_refusal
            if port.qos_id != policy_id:
                self._ports.change(port, qos_policy_id=policy_id)
                if port.qos_id:
                    self.enqueue(_DELETE_UNUSED)
        return None

    def _remove_policy(self, port: Port) -> None:
        if self._policies.is_cached(port.qos_id):
            self._ports.change(port, qos_policy_id=None)
            self.enqueue(_DELETE_UNUSED)

    def _unused_policies(self, ports: Sequence[Port]) -> list[QosPolicy]:
        used_ids = {port.qos_id for port in ports}
        return [policy for policy in self._policies.all() if policy.id not in used_ids]

    def _delete(self, policy: QosPolicy) -> None:
        with self._locks.of(policy.owner):
            self._policies.delete_unless_used(policy)


def _kbps(pod: Pod, key: str) -> int:
    if key not in pod.annotations:
        return 0
    bits = _quantity(value_of(pod, key))
    if bits is None or not _MIN_BITS <= bits <= _MAX_BITS:
        raise invalid(pod, key, "Write bits per second from 1k to 1P, as in: 10M")
    return min(bits // 1000, MOST_KBPS)


def _quantity(text: str) -> int | None:
    """Return the value of a Kubernetes quantity, rounded up, or None if it is malformed."""
    match = _QUANTITY.fullmatch(text)
    if match is None:
        return None
    number, binary_suffix, decimal_suffix, exponent = match.groups()
    value = Fraction(number) * Fraction(10) ** int(exponent or 0)
    if binary_suffix:
        value *= 1024 ** ("KMGTPE".index(binary_suffix) + 1)
    elif decimal_suffix:
        value *= Fraction(1000) ** ("m.kMGTPE".index(decimal_suffix) - 1)
    return math.ceil(value)
