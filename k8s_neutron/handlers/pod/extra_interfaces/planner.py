"""Reads the definitions that a pod names, and says in Events what stands in its way."""

from dataclasses import dataclass

from k8s_neutron.config.extra_interfaces import ExtraInterfaceSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.handlers.pod.extra_interfaces.spec import ExtraInterfaceSpec, plan, refused
from k8s_neutron.kube import network_selection
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.network_attachment_definition import read_definition
from k8s_neutron.kube.network_selection import NetworkSelection
from k8s_neutron.kube.pod import NETWORKS_ANNOTATION, Pod
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Extra

MOST_EXTRAS = 16

_TAKEN = ("eth0", "lo")
_LONGEST_CONFIGS = 40 * 1024  # So that the signed annotation stays within its limit.


@dataclass
class ExtraPlanner:
    kube: Kube
    events: EventRecorder
    topology: CurrentTopology
    settings: ExtraInterfaceSettings

    def plans(self, pod: Pod) -> list[ExtraInterfaceSpec]:
        """A refusal that Multus might not share gets no Event here: the daemon reports it."""
        try:
            wishes = network_selection.parse(pod.networks, pod.namespace)
        except network_selection.InvalidError as flaw:
            said = f"{NETWORKS_ANNOTATION} {flaw}. So it gets no extra interface."
            self.events.warn(
                pod.subject, Reason.NETWORKS_INVALID, f"{said} Correct it in a new pod."
            )
            return []
        if unknown := network_selection.name_unknown_keys(wishes):
            said = f"{NETWORKS_ANNOTATION} has keys that are ignored: {unknown}."
            self.events.warn(
                pod.subject, Reason.FIELD_NOT_HONOURED, f"{said} Correct it in a new pod."
            )
        plans = [self._plan(pod, each, wishes) for each in wishes[:MOST_EXTRAS]]
        if len(wishes) > MOST_EXTRAS or sum(len(e.extra.config) for e in plans) > _LONGEST_CONFIGS:
            most = f"{MOST_EXTRAS} extra interfaces, with definitions of 40 KiB in all"
            return [
                ExtraInterfaceSpec(Extra("", "", refusal=f"A pod may have {most}. Ask for fewer."))
            ]
        for each in [each for each in plans if each.is_hopeless][:1]:
            self.events.warn(pod.subject, Reason.NETWORK_REFUSED, each.extra.refusal)
        return plans

    def _plan(
        self, pod: Pod, wish: NetworkSelection, wishes: tuple[NetworkSelection, ...]
    ) -> ExtraInterfaceSpec:
        if [*_TAKEN, *(each.interface for each in wishes)].count(wish.interface) > 1:
            return refused(wish, f"cannot be {wish.interface}, which is taken. Name it otherwise.")
        definition = read_definition(self.kube, wish.namespace, wish.name)
        if definition is None:
            return refused(wish, "does not exist. Create it, and the pod starts.", is_awaited=True)
        return plan(wish, definition, pod.namespace, self.settings, self.topology.latest)
