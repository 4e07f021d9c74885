"""Knows which VMs each group needs by address, and has the addresses that were last found."""

from collections.abc import Callable, Iterable
from collections.abc import Set as AbstractSet

from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.relation import Relation

BESIDE_PODS = "beside pods"


class VmAddresses:
    """A need is BESIDE_PODS for the VMs on the pods' subnets, or the id of a security group."""

    def __init__(self, peers: Peers, on_change: Callable[[str], object]) -> None:
        """on_change gets each need whose addresses may be different now."""
        self.needs: Relation[str, str] = Relation()  # From the keys of groups.
        self.on_other_needs: Callable[[], object] = lambda: None
        self._peers = peers
        self._on_change = on_change
        self._found: dict[str, AbstractSet[str]] = {}
        self._unanswered: set[str] = set()

    def of(self, need: str) -> list[str]:
        """Return the addresses, without those that pods have got since they were found."""
        return [each for each in self._found.get(need, ()) if not self._peers.addresses.to(each)]

    def put(self, need: str, addresses: AbstractSet[str]) -> None:
        if need in self._found and self._found[need] != addresses:
            self._found[need] = addresses
            self._on_change(need)

    def review(self, addresses_of_pod: Iterable[str]) -> None:
        for need, addresses in self._found.items():
            if not addresses.isdisjoint(addresses_of_pod):
                self._on_change(need)

    def announce_needs(self) -> None:
        """Call this once all groups are compiled, since one may take over another's need."""
        needs, before = self.needs.rights(), self._found.keys()
        if needs != before:
            self._unanswered = {*needs} - (before - self._unanswered)
            self._found = {need: self._found.get(need, frozenset()) for need in needs}
            for need in before - needs:
                self._on_change(need)
            self.on_other_needs()

    def are_awaited_by(self, key: str) -> bool:
        """Return True if the group may lack VMs, since nobody has looked for them yet."""
        return not self._unanswered.isdisjoint(self.needs.of(key))

    def end_wait(self, need: str) -> AbstractSet[str]:
        """Record that these VMs have been looked for. Return the groups that have awaited that."""
        keys = self.needs.to(need) if need in self._unanswered else frozenset()
        self._unanswered.discard(need)
        return keys
