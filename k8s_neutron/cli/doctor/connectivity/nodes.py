"""Chooses the nodes on which a run starts its pods."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Finding
from k8s_neutron.cli.report import counted, some
from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.kube.node import Node

_USUAL_COUNT = 3
_CONDITION_TAINTS = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


class _Candidate(NamedTuple):
    """A node that could be chosen."""

    node: Node
    is_reserved: bool  # Ordinary Linux pods are not scheduled there, even while it is ready.


def choose(kube: Kube, names: Sequence[str]) -> tuple[list[Node], list[Finding]]:
    """Return the named nodes that are ready, or without names a few that take ordinary pods."""
    kind = Kind("/api/v1/nodes", _parse, lambda candidate: candidate.node.name)
    candidates = dict(sorted(read_all(kube, kind)[0].items()))
    findings = []
    if unknown := [name for name in names if name not in candidates]:
        fix = f"Give --node one of: {some(list(candidates), 10)}"
        return [], [Finding(FAIL, f"The cluster has no node {some(unknown)}. {fix}")]
    if names:
        wanted = [candidates[name].node for name in names]
    else:
        ordinary = [found.node for found in candidates.values() if not found.is_reserved]
        wanted = ordinary or [found.node for found in candidates.values()]
    ready = [node for node in wanted if node.is_ready]
    if unready := [node.name for node in wanted if not node.is_ready]:
        message = f"Not ready, and so not checked: {some(unready)}."
        fix = "Run there: k8s-neutron doctor node"
        findings.append(Finding(FAIL if names or not ready else WARN, f"{message} {fix}"))
    elif not ready:
        findings.append(Finding(FAIL, "The cluster has no node. Join one."))
    chosen = ready if names else _varied(ready)[:_USUAL_COUNT]
    listed = some([node.name for node in chosen], len(chosen), " and ")
    total = counted(len(candidates), "node")
    findings.append(Finding(OK, f"The checks use {len(chosen)} of {total}: {listed}."))
    return chosen, findings


def _varied(nodes: Sequence[Node]) -> list[Node]:
    """Put one node of each driver and zone first, since faults lie between unlike nodes."""
    seen: Counter[tuple[str, str]] = Counter()
    ranks = {}
    for node in nodes:
        is_new_driver = all(driver != node.driver for driver, _ in seen)
        ranks[node.name] = not is_new_driver, seen[node.driver, node.zone]
        seen[node.driver, node.zone] += 1
    return sorted(nodes, key=lambda node: ranks[node.name])


def _parse(raw: Json) -> _Candidate:
    spec, labels = raw.get("spec") or {}, raw["metadata"].get("labels") or {}
    is_tainted = any(
        taint["effect"] != "PreferNoSchedule" and taint["key"] not in _CONDITION_TAINTS
        for taint in spec.get("taints") or ()
    )
    is_linux = labels.get("kubernetes.io/os", "linux") == "linux"
    is_cordoned = bool(spec.get("unschedulable"))
    return _Candidate(Node.parse(raw), is_tainted or is_cordoned or not is_linux)
