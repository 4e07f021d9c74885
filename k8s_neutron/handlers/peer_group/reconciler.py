"""Creates and repairs a namespace's peer groups, shows their ids, and deletes those left behind."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from k8s_neutron.cloud.neutron.peer_groups import PeerGroup, by_name
from k8s_neutron.cloud.neutron.policy_groups import GROUP
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.peer_group_members import PeerGroupMembers
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.namespace import NAME, Namespace, read_namespace, show_peer_groups
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.errors import ErrorCollector
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

_PREFIX = "namespace/"  # A namespace may be called "resync".
_MOST_IN_A_NAMESPACE = 50


def key_of(namespace: str) -> str:
    return _PREFIX + namespace


class PeerGroupReconciler(Reconciler):
    """Has a key for each namespace's name. The policies' resync lists the groups."""

    def __init__(
        self,
        context: Context,
        members: PeerGroupMembers,
        drain_warm_ports: Callable[[str], bool],
        enqueue_pod: Callable[[str], object],
    ) -> None:
        self.namespaces = IndexedInformer(context.namespaces, lambda namespace: namespace.name)
        self._context = context
        self._groups = context.project.peer_groups
        self._members = members
        self._failures = context.peer_group_failures
        self._drain_warm_ports = drain_warm_ports
        self._enqueue_pod = enqueue_pod

    def reconcile(self, key: str) -> Outcome:
        name, steps = key.removeprefix(_PREFIX), ErrorCollector()
        namespace, outcome = self._namespace(name), None
        if namespace is None:
            self._failures.pop(name, None)
        elif not namespace.terminating:
            outcome = self._provide(namespace, steps)
            steps.take(partial(self._show, namespace))
        in_use = self._in_use(name).values()
        self._members.retired_ids.difference_update(group.id for group in in_use)
        for group in self._left_behind(name):
            outcome = steps.take(partial(self._retire, group)) or outcome
        return steps.finish(outcome)

    def resync_keys(self) -> set[str]:
        shown = (
            each.name for each in self._context.namespaces.snapshot().values() if each.peer_groups
        )
        return set(map(key_of, (*self._groups.owners(), *self._failures.copy(), *shown)))

    def unneeded_resources(self) -> Iterator[CloudResource]:
        for name in sorted(self._groups.owners()):
            for group in self._left_behind(name):
                if not self._groups.may_serve_others(group):
                    yield CloudResource(GROUP, group.id, group.title, "no namespace has it")

    def _namespace(self, name: str) -> Namespace | None:
        return next(reversed(self.namespaces.of(name)), None)

    def _in_use(self, name: str) -> dict[str, PeerGroup]:
        """Return the groups that the namespace of this name has in its present project."""
        if (namespace := self._namespace(name)) is None:
            return {}
        project = self._context.namespace_projects.of(namespace.uid)
        return by_name(self._groups.cached(name), project)

    def _left_behind(self, name: str) -> list[PeerGroup]:
        in_use = self._in_use(name)
        return [group for group in self._groups.cached(name) if in_use.get(group.name) != group]

    def _provide(self, namespace: Namespace, steps: ErrorCollector) -> Outcome:
        """Make each group ready. One that fails holds up no other."""
        asked, before = self._members.asked_in(namespace.name), self._in_use(namespace.name)
        failures, outcome = {}, None
        for name in sorted({*asked, *before}):
            provide = partial(self._provide_one, namespace, name, asked.get(name, ()))
            outcome = steps.take(provide) or outcome
            group = self._in_use(namespace.name).get(name)
            if steps.last_has_failed and not (group and group.is_ready):
                failures[name] = steps.problems[-1]
        self._tell_pods(namespace.name, asked, before, failures)
        return outcome

    def _provide_one(self, namespace: Namespace, name: str, pods: Sequence[str]) -> Outcome:
        projects, groups = self._context.namespace_projects, self._in_use(namespace.name)
        if (group := groups.get(name)) is None:
            if requeue := pods and projects.admit(namespace, pods[0]):
                return requeue
            if len(groups) >= _MOST_IN_A_NAMESPACE:
                cause = f"The namespace has {len(groups)} peer groups, which is the limit."
                fix = "Use one of them, or have the operator delete one that nothing needs."
                raise Problem(Reason.SHARE_EXCEEDED, f"{cause} {fix}")
            self._members.require_room(namespace.name)
            group = self._groups.ensure(namespace.name, name, projects.of(namespace.uid))
        self._groups.repair(group)
        return None

    def _tell_pods(
        self,
        namespace: str,
        asked: Mapping[str, Sequence[str]],
        before: Mapping[str, PeerGroup],
        failures: dict[str, Problem],
    ) -> None:
        """Record the failures, and queue the pods whose group or failure has changed."""
        earlier, groups = self._failures.get(namespace, {}), self._in_use(namespace)
        if failures:
            self._failures[namespace] = failures
        else:
            self._failures.pop(namespace, None)
        for name, identities in asked.items():
            has_other_failure = str(failures.get(name)) != str(earlier.get(name))
            if has_other_failure or groups.get(name) != before.get(name):
                for identity in identities:
                    self._enqueue_pod(identity)

    def _show(self, namespace: Namespace) -> None:
        groups = sorted(self._in_use(namespace.name).items())
        text = ",".join(f"{name}={group.id}" for name, group in groups)
        if text != namespace.peer_groups:
            try:
                show_peer_groups(self._context.kube, namespace, text)
            except Problem as problem:
                self._context.events.warn(namespace.subject, problem.reason, str(problem))
                raise

    def _retire(self, group: PeerGroup) -> Outcome:
        """Delete the group unless something still needs it. Each resync looks again."""
        context = self._context
        self._members.retired_ids.add(group.id)
        if self._drain_warm_ports(group.id):
            return Requeue("warm ports still have the group")
        if context.gc.is_halted_for(group.project) or self._groups.may_serve_others(group):
            return None
        is_missing = NAME.fullmatch(group.namespace) and not self._namespace(group.namespace)
        if is_missing and read_namespace(context.kube, group.namespace):
            return Requeue("the namespace exists, which the watch has yet to show")
        context.gc.require_same_cluster()
        if self._groups.delete_if_unused(group):
            self._members.retired_ids.discard(group.id)
            return None
        return Requeue("the ports of departed pods still have the group", 60)
