"""The security group of one policy."""

from collections.abc import Collection, Mapping
from collections.abc import Set as AbstractSet

from k8s_neutron.cloud.balancers.model import family_of
from k8s_neutron.cloud.rules import Rule
from k8s_neutron.kube.policy import EGRESS, INGRESS, Ports
from k8s_neutron.policy.fronts import Fronts
from k8s_neutron.policy.model import (
    BLOCKS_KEY,
    GROUP_KEY,
    SET_KEY,
    AddressSet,
    Group,
    Surroundings,
    digest,
)
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.ranges import Ranges, host_cidr
from k8s_neutron.policy.reading import Grant, Query, Reading

MOST_RULES = 5000

Numbers = Mapping[tuple[str, str], int]  # What a pod calls the ports that the policy names.


def group_key(reading: Reading, numbers: Numbers) -> str:
    variant = f"-{digest(sorted(numbers.items()))}" if reading.own_ports else ""
    return f"{GROUP_KEY}policy-{reading.policy.uid}{variant}"


def compile_group(
    reading: Reading, numbers: Numbers, peers: Peers, fronts: Fronts, around: Surroundings
) -> Group:
    draft = _Draft(around)
    blocks = [
        _kept_off_closed_fronts(each, reading, fronts, around) for each in reading.egress_blocks
    ]
    others = (e for e in reading.grants if e.direction == INGRESS or isinstance(e.remote, Query))
    for direction, remote, ports in (*blocks, *others):
        if ports.name and direction == INGRESS:
            if (number := numbers.get((str(ports.protocol), ports.name))) is None:
                continue
            ports = Ports(ports.protocol, number, number)
        if isinstance(remote, Ranges):
            draft.admit_ranges(direction, ports, remote)
            continue
        match = peers.match(remote)
        for number, members in sorted(match.sets.items()):
            numbered = Ports(ports.protocol, number, number) if number else ports
            draft.admit_set(direction, numbered, match.key(number), members, around.families)

    # Most Services are open at every port, and so share a rule.
    cluster_ips: dict[Ports, set[str]] = {}
    for front in fronts.open.to(uid := reading.policy.uid):
        if not any(each.is_block_over(front) for each in blocks):
            is_whole = fronts.is_wholly_open(front.address, uid)
            ports = Ports() if is_whole else Ports(front.protocol, front.port, front.port)
            cluster_ips.setdefault(ports, set()).add(host_cidr(front.address))
    own_key = SET_KEY + group_key(reading, numbers).removeprefix(GROUP_KEY)
    for ports, addresses in sorted(cluster_ips.items(), key=lambda each: str(each[0])):
        members = AddressSet(f"services-{reading.policy.full_name}", addresses)
        key = f"{own_key}-{ports.protocol}-{ports.first}" if ports.protocol else own_key
        draft.admit_set(EGRESS, ports, key, members, set(map(family_of, addresses)))
    name = f"policy-{reading.policy.full_name}"
    return Group(name, frozenset(draft.rules), draft.sets, draft.is_cut_short)


def _kept_off_closed_fronts(
    grant: Grant, reading: Reading, fronts: Fronts, around: Surroundings
) -> Grant:
    """A hole in a block is many CIDRs, so there is one only where a packet could leak."""
    leaks = [each.address for each in fronts.closed_under(grant, reading.policy.uid)]
    if not leaks or not isinstance(grant.remote, Ranges):
        return grant
    families = set(map(family_of, leaks))
    holes = Ranges.of([*leaks, *(e for e in around.service_ranges if family_of(e) in families)])
    return grant._replace(remote=grant.remote.without(holes))


class _Draft:
    """Neutron reads a rule without a remote as "anyone", so no addresses must yield no rule."""

    def __init__(self, around: Surroundings) -> None:
        self.rules: set[Rule] = set()
        self.sets: dict[str, AddressSet] = {}
        self.is_cut_short = False
        self._around = around

    def admit_ranges(self, direction: str, ports: Ports, ranges: Ranges) -> None:
        for version in self._around.families:
            cidrs = list(ranges.cidrs(version))
            if len(cidrs) > 1:
                name = digest(cidrs)
                members = AddressSet(f"blocks-{name[:8]}", frozenset(cidrs))
                self.admit_set(direction, ports, BLOCKS_KEY + name, members, {version})
            else:
                self._admit_each(direction, ports, cidrs)

    def admit_set(
        self,
        direction: str,
        ports: Ports,
        key: str,
        members: AddressSet,
        families: AbstractSet[int],
    ) -> None:
        if not self._around.has_address_groups:
            self._admit_each(direction, ports, members.cidrs)
        elif self._has_room(len(families)):
            self.sets[key] = members
            self.rules.update(
                Rule(direction, each, *ports[:3], address_set=key) for each in families
            )

    def _admit_each(self, direction: str, ports: Ports, cidrs: Collection[str]) -> None:
        for cidr in cidrs if self._has_room(len(cidrs)) else ():
            remote = None if cidr.endswith("/0") else cidr
            self.rules.add(Rule(direction, family_of(cidr), *ports[:3], cidr=remote))

    def _has_room(self, count: int) -> bool:
        has_room = len(self.rules) + count <= MOST_RULES
        self.is_cut_short |= not has_room
        return has_room
