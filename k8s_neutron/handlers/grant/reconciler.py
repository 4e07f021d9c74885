"""Puts in force the grants that need Neutron, stores the record, and writes each status."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.grant import spec
from k8s_neutron.handlers.grant.cloud_setup import GrantSetup
from k8s_neutron.handlers.grant.in_force import GrantsInForce
from k8s_neutron.handlers.grant.leftovers import GrantLeftovers
from k8s_neutron.kube import grant_record
from k8s_neutron.kube.client import Json, KubeError
from k8s_neutron.kube.conditions import IN_FORCE, Readiness
from k8s_neutron.kube.grant import GrantSpec, InvalidGrant
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.network_grant import NetworkGrant
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

GRANTS_KEY = "grants"

_SECONDS_BETWEEN_TRIES = 10
_TOO_LARGE = (
    f"All grants together may have {grant_record.MOST_BYTES // 1024} KiB. "
    "Merge some, or select namespaces by label."
)


class _FailedSetup(NamedTuple):
    """Why Neutron's side of a version has failed, and when that is tried again."""

    spec: Json
    problem: Problem
    next_try: float


class GrantReconciler(Reconciler):
    """Takes one key for all grants. A grant that fails gets a status, and holds up no other."""

    def __init__(
        self,
        context: Context,
        informer: Informer[NetworkGrant],
        in_force: GrantsInForce,
        leftovers: GrantLeftovers,
    ) -> None:
        self._context = context
        self._informer = informer
        self._in_force = in_force
        self._leftovers = leftovers
        self._setup = GrantSetup(context, in_force)
        self._failures: dict[str, _FailedSetup] = {}  # By name.
        self._is_check_due = False

    def resync_keys(self) -> list[str]:
        self._is_check_due = True
        return [GRANTS_KEY]

    def reconcile(self, key: str) -> Outcome:
        if self._is_check_due:
            self._in_force.check_stored()
            self._is_check_due = False
        self._in_force.store()
        listed = self._informer.snapshot()
        self._failures = {
            name: failure
            for name, failure in self._failures.items()
            if name in listed and listed[name].spec == failure.spec
        }
        invalid: dict[str, Problem] = {}
        self._set_up(self._new_versions(list(listed.values()), invalid))
        self._in_force.store()
        counts = self._count_namespaces() if listed else Counter()
        try_all(
            partial(self._report, grant, invalid.get(name), counts[name])
            for name, grant in listed.items()
        )
        outcome = self._leftovers.clean_up()
        self._in_force.store()
        if self._failures:
            next_try = min(failure.next_try for failure in self._failures.values())
            seconds = max(next_try - self._context.clock(), 1)
            return Requeue("Neutron may yet get what a grant names", seconds, polls=False)
        return outcome

    def _new_versions(
        self, listed: list[NetworkGrant], invalid: dict[str, Problem]
    ) -> list[GrantSpec]:
        """Return the well-formed versions that are not in force, and note the others as invalid."""
        versions = []
        for each in listed:
            if self._in_force.has(each):
                continue
            try:
                grant = self._in_force.parse(each)
            except InvalidGrant as problem:
                invalid[each.name] = problem
                continue
            if self._in_force.fits(grant):
                versions.append(grant)
            else:
                invalid[each.name] = Problem(Reason.GRANT_REFUSED, _TOO_LARGE)
        return versions

    def _set_up(self, versions: list[GrantSpec]) -> None:
        """Prepare each version, read the topology once, and only then put them in force."""
        setup, new_names = self._setup, {grant.name for grant in versions}
        prepared = [grant for grant in versions if self._attempt(grant, setup.prepare)]
        repaired = []
        for name, grant in self._in_force.record.grants.items():
            if name in new_names or not self._in_force.has_latest(name):
                continue
            if not setup.needs_repair(grant):
                self._failures.pop(name, None)
            elif self._attempt(grant, setup.repair):
                repaired.append(grant)
        if not (prepared or repaired):
            return
        try:
            self._context.topology.refresh()
        except Problem as problem:
            for grant in (*prepared, *repaired):
                self._note_failure(grant, problem)
        else:
            self._in_force.accept(prepared)

    def _attempt(self, grant: GrantSpec, step: Callable[[GrantSpec], None]) -> bool:
        failure = self._failures.get(grant.name)
        if failure and self._context.clock() < failure.next_try:
            return False
        try:
            step(grant)
        except Problem as problem:
            self._note_failure(grant, problem)
            return False
        self._failures.pop(grant.name, None)
        return True

    def _note_failure(self, grant: GrantSpec, problem: Problem) -> None:
        next_try = self._context.clock() + _SECONDS_BETWEEN_TRIES
        self._failures[grant.name] = _FailedSetup(grant.spec, problem, next_try)

    def _count_namespaces(self) -> Counter[str]:
        namespaces, offers = self._context.namespaces.snapshot().values(), self._context.offers
        return Counter(grant.name for each in namespaces for grant in offers.grants_of(each))

    def _verdict(self, listed: NetworkGrant, problem: Problem | None) -> Readiness | None:
        """Return None for a version that has been edited during this reconcile."""
        grant = self._in_force.record.grants.get(listed.name)
        if grant is None or grant.spec != listed.spec:
            if problem is None:
                return None
            effect = "The last good version stays in force." if grant else "Nothing is in force."
            reason = spec.PENDING if isinstance(problem, Outage) else spec.REFUSED
            return Readiness(reason, f"{effect} {problem}")
        if missing := spec.missing_names(grant, self._context.topology.latest.by_name):
            cause = f"Neutron no longer has just one usable resource called: {', '.join(missing)}."
            return Readiness(spec.INCOMPLETE, f"The rest is in force. {cause}")
        if problem:
            return Readiness(spec.INCOMPLETE, f"A subnet may not be reachable. {problem}")
        if ranges := self._setup.left_to_operator(grant):
            advice = f"Check that pod_security_groups admit: {', '.join(ranges)}"
            return Readiness(IN_FORCE, f"The grant is in force. {advice}")
        return Readiness(IN_FORCE, "The grant is in force.")

    def _report(self, listed: NetworkGrant, invalid: Problem | None, namespaces: int) -> None:
        failure, context = self._failures.get(listed.name), self._context
        verdict = self._verdict(listed, invalid or (failure.problem if failure else None))
        if verdict is None:
            return
        if verdict.reason in (spec.REFUSED, spec.INCOMPLETE):
            context.events.warn(listed.subject, Reason.GRANT_REFUSED, verdict.message)
        status = spec.status(listed, verdict, namespaces, context.wall_clock())
        if status == listed.status:
            return
        try:
            change = {"metadata": {"uid": listed.uid}, "status": status}
            context.kube.patch(f"{listed.path}/status", change)
        except KubeError as error:
            if error.status not in (404, 409):  # The grant has been deleted, or made anew.
                raise
