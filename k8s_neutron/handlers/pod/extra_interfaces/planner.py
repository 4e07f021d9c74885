"""Reads the NetworkAttachmentDefinitions that a pod names, and writes Events about obstacles."""

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.pod.extra_interfaces import spec
from k8s_neutron.handlers.pod.extra_interfaces.spec import ExtraInterfaceSpec
from k8s_neutron.kube import network_selection
from k8s_neutron.kube.network_attachment_definition import read_definition
from k8s_neutron.kube.network_selection import NetworkSelection
from k8s_neutron.kube.pod import NETWORKS_ANNOTATION, Pod
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Extra

_MOST_EXTRAS = 16
_RESERVED_NAMES = ("eth0", "lo")
_LONGEST_CONFIGS = 40 * 1024  # This keeps the VIF annotation within its limit.


class ExtraInterfacePlanner:
    """Turns a pod's networks annotation into a spec for each extra interface."""

    def __init__(self, context: Context) -> None:
        self._kube = context.kube
        self._events = context.events
        self._topology = context.topology
        self._offers = context.offers
        self._settings = context.settings.pods.extra_interfaces

    def plan(self, pod: Pod) -> list[ExtraInterfaceSpec]:
        """Return the pod's extra interfaces, the refused ones included.

        A refusal that Multus might not share gets no Event here: the daemon reports it.
        """
        selections = self._parse_selections(pod)
        specs = [
            self._plan_interface(pod, selection, selections)
            for selection in selections[:_MOST_EXTRAS]
        ]
        config_length = sum(len(desired.extra.config) for desired in specs)
        if len(selections) > _MOST_EXTRAS or config_length > _LONGEST_CONFIGS:
            limit = f"{_MOST_EXTRAS} extra interfaces, with definitions of 40 KiB in all"
            refusal = f"A pod may have {limit}. Ask for fewer."
            return [ExtraInterfaceSpec(Extra("", "", refusal=refusal))]
        for desired in specs:
            if desired.fails_under_multus:
                self._events.warn(pod.subject, Reason.NETWORK_REFUSED, desired.extra.refusal)
                break
        return specs

    def _parse_selections(self, pod: Pod) -> tuple[NetworkSelection, ...]:
        fix = "Correct the annotation in a new pod."
        try:
            selections = network_selection.parse(pod.networks, pod.namespace)
        except network_selection.InvalidError as error:
            cause = f"{NETWORKS_ANNOTATION} {error}. So the pod gets no extra interface."
            self._events.warn(pod.subject, Reason.NETWORKS_INVALID, f"{cause} {fix}")
            return ()
        if unknown := network_selection.name_unknown_keys(selections):
            cause = f"{NETWORKS_ANNOTATION} has keys that are ignored: {unknown}."
            self._events.warn(pod.subject, Reason.FIELD_NOT_HONOURED, f"{cause} {fix}")
        return selections

    def _plan_interface(
        self, pod: Pod, selection: NetworkSelection, selections: tuple[NetworkSelection, ...]
    ) -> ExtraInterfaceSpec:
        names = [*_RESERVED_NAMES, *(other.interface for other in selections)]
        if names.count(selection.interface) > 1:
            cause = f"cannot be {selection.interface}, which is taken. Name it otherwise."
            return ExtraInterfaceSpec(spec.refused(selection, cause))
        definition = read_definition(self._kube, selection.namespace, selection.name)
        if definition is None:
            cause = "does not exist. Create it, and the pod starts."
            extra = spec.refused(selection, cause, is_awaited=True)
            return ExtraInterfaceSpec(extra, fails_under_multus=True)
        topology, offers = self._topology.latest, self._offers.named(pod.namespace)
        return spec.plan(selection, definition, pod.namespace, self._settings, topology, offers)
