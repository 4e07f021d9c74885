"""All of a pod's wishes. Until it has started, a refusal holds it back. Later it is an Event."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from k8s_neutron.cloud.neutron.kept_ports import key_of
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.config.pod_annotations import FLOATING_GROUPS_OPTION
from k8s_neutron.controller import security_group_choice
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations import reading
from k8s_neutron.handlers.pod.annotations.bandwidth import Bandwidth
from k8s_neutron.handlers.pod.annotations.floating_ip import Floating
from k8s_neutron.handlers.pod.annotations.ip import Addresses, has_all
from k8s_neutron.handlers.pod.annotations.keep_address import KeptAddresses
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.kube.pod import FLOATING_ANNOTATION, GROUPS_ANNOTATION, IP_ANNOTATION, Pod
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason


@dataclass
class PodAnnotations:
    events: EventRecorder
    ports: OwnedPorts
    allocator: PortAllocator
    isolation: PodIsolation
    addresses: Addresses
    keeping: KeptAddresses
    floating: Floating
    bandwidth: Bandwidth

    def concerns(self, pod: Pod, port: Port) -> bool:
        """It has a wish, or has had one."""
        has_traces = key_of(port) or self.bandwidth.concerns(port)
        return bool(pod.annotations or has_traces or self.floating.concerns(pod, port))

    def check(self, pod: Pod, ports: Sequence[Port]) -> list[Port]:
        """Before anything is made for it. Returns the ports that an edit has made useless."""
        if not pod.annotations:
            return []
        asked = reading.addresses(pod)
        for read in (self.keeping.check, reading.rates, self.floating.wish_of):
            read(pod)
        if GROUPS_ANNOTATION in pod.annotations:
            security_group_choice.named(pod, self.isolation.group_offers)
        return [each for each in ports if not has_all(each, asked)]

    def obtain_port(self, pod: Pod, placement: Placement) -> Port | Requeue:
        self.addresses.check(pod, asked := reading.addresses(pod), placement)
        if reading.keeps_address(pod) and (kept := self.keeping.obtain(pod, asked, placement)):
            return kept
        if asked:
            return self.addresses.create(pod, asked, placement)
        return self.allocator.create(pod, placement)

    def ensure(self, pod: Pod, port: Port) -> None:
        for step in self._steps():
            step(pod, port)

    def follow(self, pod: Pod, port: Port) -> None:
        refusals: dict[str, list[str]] = {}

        def attempt(step: Callable[[Pod, Port], None]) -> None:
            try:
                step(pod, port)
            except Refusal as refusal:
                refusals.setdefault(refusal.reason, []).append(str(refusal))

        try:
            try_all(partial(attempt, each) for each in self._steps())
        finally:
            for reason, sentences in refusals.items():
                self.events.warn(pod.subject, reason, " ".join(sentences))

    def is_kept(self, port: Port) -> bool:
        return key_of(port) is not None

    def retire(self, port: Port) -> None:
        """For the port of a pod that has ended."""
        if key := key_of(port):
            self.bandwidth.lift(port)
            self.keeping.put_aside(port, key)
        else:
            self.delete(port)

    def delete(self, port: Port) -> None:
        self.floating.release(port)
        self.ports.delete(port)
        if self.bandwidth.concerns(port):
            self.bandwidth.on_unused()

    def _steps(self) -> list[Callable[[Pod, Port], None]]:
        own = [self._check_addresses, self._check_groups]
        return [*own, self.keeping.ensure, self.bandwidth.ensure, self.floating.ensure]

    def _check_addresses(self, pod: Pod, port: Port) -> None:
        if not has_all(port, reading.addresses(pod)):
            flaw = f"{IP_ANNOTATION}: a pod keeps the addresses with which it has started."
            raise Refusal(Reason.FIELD_NOT_HONOURED, f"{flaw} Replace the pod.")

    def _check_groups(self, pod: Pod, port: Port) -> None:
        """The handlers of policies put it in them."""
        is_public = FLOATING_ANNOTATION in pod.annotations and port.has_security
        if not (is_public or GROUPS_ANNOTATION in pod.annotations):
            return
        offers = self.isolation.group_offers
        asked, floating = (
            security_group_choice.named(pod, offers),
            security_group_choice.for_floating(pod, offers),
        )
        if not port.has_security:
            fix = "Remove the annotation, or use a network that has it."
            raise Refusal(
                Reason.NOT_OFFERED, f"Groups need port security, which its port lacks. {fix}"
            )
        if is_public and not floating and self.floating.wish_of(pod):
            flaw = "No security group would let the outside reach its floating IP."
            raise Refusal(
                Reason.NOT_OFFERED, f"{flaw} The operator can set {FLOATING_GROUPS_OPTION}."
            )
        isolated, dropped = self.isolation.dropped_groups(pod)
        if lost := [
            e for e in asked + ([] if INGRESS in isolated else floating) if e.id in dropped
        ]:
            ways = " and ".join(sorted(isolated))
            names = security_group_choice.listing(lost)
            flaw = f"A NetworkPolicy isolates its {ways}, so it is not in: {names}."
            fix = f"It can stay only in stateful groups that have no rules for {ways}."
            self.events.warn(pod.subject, Reason.GROUPS_DROPPED, f"{flaw} {fix}")
