"""k8s-neutron wait: exits once policies are in force as they now stand, or says why they are not.

It reads only the policies, so it needs no right beyond that to list them.
"""

import argparse
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from k8s_neutron.cli import leader
from k8s_neutron.cli.cluster_view import ClusterView, checked_namespace
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.kinds import CLUSTER_POLICY, POLICY, kind_called
from k8s_neutron.cli.report import Report, printable
from k8s_neutron.cli.unreadable import unknown
from k8s_neutron.config.sections import Config
from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.conditions import IN_FORCE, Readiness
from k8s_neutron.kube.policy_status import POLICY_STATUSES
from k8s_neutron.runtime.outcome import NotFound, Outage, UsageError
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
# Only a person ends these, so a longer wait is of no use.
_FINAL = (
    Reason.POLICY_INVALID,
    Reason.POLICY_TOO_LARGE,
    Reason.ANNOTATION_INVALID,
    Reason.FIELD_NOT_HONOURED,
)
_NO_VERDICT = "NoVerdict"
_FORMS = "Write policy/NAME, policy/NAMESPACE/NAME or clusterpolicy/NAME, or a kind alone for all."


class _Target(NamedTuple):
    """The policies that one argument names."""

    namespace: str  # It is empty for ClusterNetworkPolicies.
    name: str  # It is empty for all.

    @property
    def prefix(self) -> str:
        return f"{POLICY.name}/{self.namespace}/" if self.namespace else f"{CLUSTER_POLICY.name}/"


def run(config: Config, args: argparse.Namespace) -> Report:
    return until_in_force(Connections(config).kube, args.policies, args.namespace, args.timeout)


def until_in_force(
    kube: Kube,
    words: Sequence[str],
    namespace: str,
    seconds: float,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], object] = time.sleep,
) -> Report:
    if len(words) == 2 and "/" not in words[0] and not kind_called(words[1].partition("/")[0]):
        words = ["/".join(words)]  # As in: wait policy web
    targets, deadline = [_target(word, namespace) for word in words], clock() + seconds
    told: set[tuple[str, Readiness]] = set()
    while True:
        try:
            verdicts = _read(kube, targets)
        except Outage:
            if clock() >= deadline:
                raise
        else:
            lacks = {title: each for title, each in verdicts.items() if not _is_in_force(each)}
            is_final = any(each and each.reason in _FINAL for each in lacks.values())
            if not lacks or is_final or clock() >= deadline:
                return _report(kube, verdicts, sleep)
            for title, each in lacks.items():
                if each and (title, each) not in told:
                    told.add((title, each))
                    LOG.info("Waiting for %s. %s", title, printable(each.message))
        sleep(_POLL_SECONDS)


def _target(text: str, namespace: str) -> _Target:
    word, _, rest = text.partition("/")
    kind, (own, _, name) = kind_called(word), rest.rpartition("/")
    if kind is POLICY:
        return _Target(checked_namespace(own or namespace), name)
    if kind is CLUSTER_POLICY and not own:
        return _Target("", name)
    raise UsageError(f"{text[:80]!r} is no policy. {_FORMS}")


def _read(kube: Kube, targets: Sequence[_Target]) -> dict[str, Readiness | None]:
    """Return the verdict on each policy's present version, by the policy's title."""
    cluster, verdicts = ClusterView(kube), dict[str, Readiness | None]()
    lists: dict[str, dict[str, Readiness | None]] = {}
    for target in targets:
        if target.namespace not in lists:
            lists[target.namespace] = _list(cluster, target.namespace)
        found = lists[target.namespace]
        names = found.keys() & {target.name} if target.name else found.keys()
        if not names:
            title = target.prefix + (target.name[:253] or "*")
            raise NotFound(f"The cluster has no {title}. Check the name and the namespace.")
        verdicts |= {target.prefix + name: found[name] for name in sorted(names)}
    return verdicts


def _list(cluster: ClusterView, namespace: str) -> dict[str, Readiness | None]:
    if not namespace:
        return cluster.cluster_readiness
    statuses = cluster.list_in(POLICY_STATUSES, namespace).values()
    return {status.name: status.readiness for status in statuses}


def _is_in_force(verdict: Readiness | None) -> bool:
    return verdict is not None and verdict.reason == IN_FORCE


def _report(
    kube: Kube, verdicts: dict[str, Readiness | None], sleep: Callable[[float], object]
) -> Report:
    silence = Readiness(_NO_VERDICT, _why_silent(kube, sleep) if None in verdicts.values() else "")
    rows = [
        {"policy": title, "in_force": _is_in_force(each), **(each or silence)._asdict()}
        for title, each in verdicts.items()
    ]
    count = sum(map(_is_in_force, verdicts.values()))
    return Report({"policies": rows}, f"In force: {count} of {len(rows)}.", count == len(rows))


def _why_silent(kube: Kube, sleep: Callable[[float], object]) -> str:
    silence = "No controller has reported on this version."
    try:
        name = leader.live_leader(kube, sleep)
    except KubeError as error:
        if error.status != 403:
            raise
        question = "Whether one runs, and has reached Neutron since its start,"
        return f"{silence} {unknown(question, 'its Lease')}."
    if name is None:
        return f"{silence} None is running."
    if leader.is_waiting_for_cloud(kube, name):
        return f"{silence} The leader has not reached OpenStack since its start."
    return (
        f"{silence} If that lasts, see the leader's log: it may be unable to annotate the policy."
    )
