"""What policies ask of a pod's life: isolation before its start, and no trace after its end."""

from collections.abc import Sequence

from k8s_neutron.cloud.ports import Port
from k8s_neutron.handlers.policies.board import Board
from k8s_neutron.handlers.policies.feed import Feed
from k8s_neutron.handlers.policies.order import Blocked, cidr_of
from k8s_neutron.kube.cache import Cache, read_all
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.policy import policies_in
from k8s_neutron.policy.model import GROUP_KEY, POD_KEY
from k8s_neutron.policy.ranges import host_cidr
from k8s_neutron.runtime.outcome import Problem, Wait

_NOT_READY = Wait("the security groups of its policies are not ready", 1)


class PodGate:
    def __init__(self, kube: Kube, pods: Cache[Pod], board: Board, feed: Feed) -> None:
        self._kube = kube
        self._pods = pods
        self._board = board
        self._ledger = board.ledger
        self._feed = feed

    def groups_for(self, pod: Pod) -> frozenset[str] | Wait | None:
        """For its new port. None if no policy has a say."""
        with self._board.lock:
            attachment = self._board.wanted.attachments.get(pod.identity)
            if attachment is None or not attachment.groups:
                return None
            choice = self._board.order.choice_for(pod.identity, is_running=False)
            if isinstance(choice, Blocked):
                return _NOT_READY
            return self._ledger.group_ids(pod.identity, None, choice.keys)

    def note(self, identity: str, port: Port | None, is_stripped: bool = False) -> None:
        with self._board.lock:
            self._feed.port(identity, self._pods.get(identity), port, is_stripped)

    def note_remembered(self, identity: str, ports: Sequence[Port]) -> None:
        """At the start. Of several ports, the pod's handler will tell which stays."""
        pod = self._pods.get(identity)
        running = (e for e in ports if pod and any(a in pod.addresses for _, a in e.addresses))
        self.note(identity, next(running, None) or next(iter(ports), None))

    def await_isolation(self, pod: Pod) -> Wait | None:
        """Before its annotation. The watch may not have shown a policy that came just before it."""
        live = read_all(self._kube, policies_in(pod.namespace))[0]
        with self._board.lock:
            compiler, identity = self._board.compiler, pod.identity
            uids = compiler.namespace_of.to(pod.namespace)
            known = {uid: compiler.readings[uid].policy for uid in uids}
            differing = {*(e for u, e in live.items() if known.get(u) != e)}
            differing.update(each for uid, each in known.items() if live.get(uid) != each)
            if any(each.selector.matches(pod.labels) for each in differing):
                return Wait("its policies have changed, which the watch has yet to tell", 1)
            holding = self._ledger.holdings.get(identity)
            if holding is None or identity not in self._board.wanted.attachments:
                return Wait("the pod or its port is gone")
            if identity not in self._ledger.unsettled:
                return None
            if POD_KEY + identity in self._board.waits.failed:
                fix = "See the Events of its NetworkPolicies, and the controller's log."
                raise Problem("PolicyPending", f"Neutron does not give its port its groups. {fix}")
            choice = self._board.order.choice_for(identity, is_running=False)
            if isinstance(choice, Blocked) or holding.doubtful:
                return _NOT_READY
            is_ready = self._ledger.is_as_wanted(identity, holding.port, choice.keys)
            return None if is_ready else _NOT_READY

    def is_still_named(self, port: Port) -> bool:
        """Before its deletion. The address's next holder would get what this one was allowed."""
        cidrs = {host_cidr(address) for _, address in port.addresses}
        with self._board.lock:
            ledger, wanted = self._ledger, self._board.wanted
            keys = []
            for key, unit in ledger.units.items():
                if key in ledger.gaps:
                    stale = ledger.gaps[key].excess
                elif wanted.entries(key) is None:
                    stale = unit.doubtful.union(unit.entries)
                else:
                    continue
                if not cidrs.isdisjoint(
                    map(cidr_of, stale) if key.startswith(GROUP_KEY) else stale
                ):
                    keys.append(key)
            is_news = not cidrs <= ledger.retired
            (ledger.retired.update if keys else ledger.retired.difference_update)(cidrs)
            for key in keys if is_news else ():
                self._board.wake(key)
            return bool(keys)
