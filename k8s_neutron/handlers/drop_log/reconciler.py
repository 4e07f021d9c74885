"""Answers the request in the ConfigMap, and removes what no request needs any more."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

from k8s_neutron.cloud.neutron import drop_logs
from k8s_neutron.cloud.neutron.policy_groups import GROUP
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.owner_keys import key_in, owner_in
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.drop_log.log_groups import LogGroups
from k8s_neutron.handlers.drop_log.vm_names import VmNames
from k8s_neutron.kube import drops_map
from k8s_neutron.kube.drops_map import (
    NAME,
    SECONDS_BETWEEN_RENEWALS,
    SECONDS_UNTIL_EXPIRY,
    DropsAnswer,
    DropsMap,
    DropsRequest,
    LoggedPort,
)
from k8s_neutron.kube.informer import Informer
from k8s_neutron.runtime.errors import ErrorCollector
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

LOG = logging.getLogger(__name__)

_UNNEEDED = "no k8s-neutron drops asks for it"
_MAY_EXPIRE = Requeue("the request may expire", SECONDS_BETWEEN_RENEWALS, polls=False)


class DropLogReconciler:
    """Has one key, the ConfigMap's name. Without a request or a leftover, it sends nothing."""

    def __init__(self, context: Context, maps: Informer[DropsMap], groups: LogGroups) -> None:
        self._context = context
        self._maps = maps
        self._groups = groups
        self._vm_names = VmNames(context)
        self._last_request: DropsRequest | None = None
        self._renewed_at = 0.0

    def keys_for_pod(self, identity: str) -> list[str]:
        request, pod = self._seen().request, self._context.pods.get(identity)
        return [NAME] if request and pod and request.covers(pod) else []

    def reconcile(self, key: str) -> Outcome:
        seen = self._seen()
        request, errors = seen.request, ErrorCollector()
        if request and self._has_expired(request):
            LOG.info("Nobody renews the request for the drops at %s any more", request)
            drops_map.replace_request(self._context.kube, seen, None)
            return Requeue("the request has expired")
        for owner in sorted(self._groups.owners() - {self._needed_owner(seen)}):
            errors.take(partial(self._groups.release, owner))
        if request:
            errors.take(partial(self._answer, request, seen.answer_to(request)))
        elif seen.answer and seen.answer.request not in map(owner_in, self._groups.owners()):
            drops_map.write_answer(self._context.kube, None)  # The command waits for this.
        errors.finish(None)
        return _MAY_EXPIRE if request else None

    def unneeded_resources(self) -> Iterator[CloudResource]:
        logs = self._groups.logs
        for owner in sorted(self._groups.owners() - {self._needed_owner(self._seen())}):
            for group in logs.fetch_groups(owner):
                for log in logs.fetch_logs(group):
                    yield CloudResource(drop_logs.KIND, log["id"], drop_logs.NAME, _UNNEEDED)
                yield CloudResource(GROUP, group.id, drop_logs.NAME, _UNNEEDED)

    def _seen(self) -> DropsMap:
        return self._maps.get(NAME) or DropsMap()

    def _has_expired(self, request: DropsRequest) -> bool:
        now = self._context.clock()
        if request != self._last_request:
            self._last_request, self._renewed_at = request, now
        return now - self._renewed_at >= SECONDS_UNTIL_EXPIRY

    def _needed_owner(self, seen: DropsMap) -> str | None:
        if (request := seen.request) is None:
            return None
        answer = seen.answer_to(request)
        return None if answer and answer.refusal else self._owner_of(request)

    def _owner_of(self, request: DropsRequest) -> str:
        return key_in(self._context.namespace_projects.named(request.namespace), request.id)

    def _answer(self, request: DropsRequest, previous: DropsAnswer | None) -> None:
        """A refusal is final, since the command ends with it. Other failures are retried."""
        if previous and previous.refusal:
            return
        try:
            if previous is None:
                self._groups.logs.require_support(request.has_own_log)
            answer = self._switch_on(request)
        except Problem as problem:
            if isinstance(problem, Outage) or (
                isinstance(problem, CloudError) and problem.status in (404, 409)
            ):
                raise
            answer = DropsAnswer(request.id, refusal=str(problem))
        if answer != previous:
            drops_map.write_answer(self._context.kube, answer)

    def _switch_on(self, request: DropsRequest) -> DropsAnswer:
        pods, pod_ports = self._context.pods.snapshot(), self._context.project.pod_ports
        covered = sorted(identity for identity, pod in pods.items() if request.covers(pod))
        ports = [port for identity in covered for port in pod_ports.cached(identity)]
        if request.has_own_log:
            ports = self._groups.ensure(self._owner_of(request), ports)
        vms = self._vm_names.near(request, ports)
        return DropsAnswer(request.id, ports=_describe(ports), vms=vms)


def _describe(ports: Sequence[Port]) -> tuple[LoggedPort, ...]:
    return tuple(
        LoggedPort(port.owner, port.mac, tuple(address for _, address in port.addresses))
        for port in ports
    )
