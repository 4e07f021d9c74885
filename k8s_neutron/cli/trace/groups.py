"""What a port and its security groups do with one packet."""

from collections.abc import Iterable
from ipaddress import ip_address, ip_network

from k8s_neutron.cli.cloud_view import CloudView, Resource
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import intent
from k8s_neutron.cli.trace.intent import Intent
from k8s_neutron.cli.trace.model import BLOCKED, ICMP, PASSES, UNKNOWN, End, Hop, Traffic
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.octavia.model import ACTIVE
from k8s_neutron.controller.security_group_choice import GROUPS_ANNOTATION
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.addresses import family_of

_ECHO = {4: ("icmp", 8), 6: ("ipv6-icmp", 128)}  # Neutron's protocol, and the type.
_SOON = "The controller mends that at its next sweep. If not, see: k8s-neutron status"


def at_port(
    snapshot: Snapshot,
    end: End,
    direction: str,
    peer: End,
    traffic: Traffic,
    wanted: Intent | None = None,
) -> Hop:
    """wanted takes the place of what the policies say of this very packet."""
    where, port, pod = f"{end.title} ({end.address})", end.port, end.pod
    if port is None:
        flaw = f"No port has {end.address}"
        return Hop(direction, where, BLOCKED, flaw, f"{flaw}, which {end.title} runs on. {_SOON}")
    if port.status != ACTIVE:
        flaw = f"Its port {port.id} is {port.status}"
        return Hop(direction, where, BLOCKED, flaw, f"{end.title}: {flaw}." if pod else "")
    verdict, why = _by_port(snapshot.cloud, port, direction, peer, traffic)
    if pod is None:
        return Hop(direction, where, verdict, why)
    wanted = wanted or intent.of_policies(snapshot.cluster, pod, direction, peer, traffic)
    if wanted is None and verdict == BLOCKED:
        wanted = _by_configuration(snapshot, pod, direction, peer, traffic)
    if wanted is None or verdict == UNKNOWN:
        return Hop(direction, where, verdict, why)
    if wanted.allows == (verdict == PASSES):
        return Hop(direction, where, verdict, f"{wanted.why[0].upper()}{wanted.why[1:]}. {why}")
    does = "lets it through" if verdict == PASSES else "blocks it"
    difference = f"For {direction} at {end.title}, {wanted.why}, yet the cloud {does}."
    return Hop(direction, where, verdict, why, f"{difference} {_outlook(snapshot, pod)}")


def _outlook(snapshot: Snapshot, pod: Pod) -> str:
    """A sweep mends nothing while Neutron refuses what the pod's policies need."""
    for policy in snapshot.cluster.policies_of(pod):
        if policy.error:
            return f"Correct policy/{policy.full_name}, which allows nothing since {policy.error}."
        if cause := snapshot.policies_not_in_force.get(policy.uid):
            return f"The controller cannot put policy/{policy.full_name} in force. {cause}"
    return _SOON


def _by_configuration(
    snapshot: Snapshot, pod: Pod, direction: str, peer: End, traffic: Traffic
) -> Intent | None:
    group_ids = () if GROUPS_ANNOTATION in pod.annotations else snapshot.topology.group_ids
    is_allowed = _by_groups(snapshot.cloud, group_ids, direction, peer, traffic)[0] == PASSES
    return Intent(True, "pod_security_groups allow it") if is_allowed else None


def _by_port(
    cloud: CloudView, port: Resource, direction: str, peer: End, traffic: Traffic
) -> tuple[str, str]:
    if port.raw["device_owner"].startswith("network:"):
        is_ping = traffic.protocol == ICMP
        return (PASSES, "It answers pings") if is_ping else (UNKNOWN, "It is Neutron's own")
    if not port.raw.get("port_security_enabled", True):
        return PASSES, "Its port has port security off"
    return _by_groups(cloud, port.group_ids, direction, peer, traffic)


def _by_groups(
    cloud: CloudView, group_ids: Iterable[str], direction: str, peer: End, traffic: Traffic
) -> tuple[str, str]:
    names, hidden = [], []
    for group_id in group_ids:
        if (found := cloud.get(GROUP, group_id)) is None:
            hidden.append(group_id)
            continue
        names.append(found.title)
        group = SecurityGroup.parse(found.raw)
        for rule, rule_id in group.rules.items():
            if rule.direction == direction and _has_traffic(rule, peer, traffic):
                if (has_peer := _has_peer(cloud, rule, peer)) is None:
                    hidden.append(str(rule.address_group))
                elif has_peer:
                    said = f"Group {found.title}, rule {rule_id}: {_in_words(cloud, rule)}"
                    if group.is_stateful:
                        return PASSES, said
                    return UNKNOWN, f"{said}. It is stateless, so replies need a rule too"
    if hidden:
        return UNKNOWN, f"This user may not read the group {some(hidden)}"
    if not names:
        return BLOCKED, "Its port has no security group"
    way = "from" if direction == INGRESS else "to"
    return BLOCKED, f"No rule for {traffic} {way} {peer.address} in: {some(sorted(names))}"


def _has_traffic(rule: Rule, peer: End, traffic: Traffic) -> bool:
    if rule.version != family_of(peer.address):
        return False
    if rule.protocol is None:
        return True
    if traffic.number is None:  # The two numbers of such a rule are a type and a code.
        protocol, echo = _ECHO[rule.version]
        return rule.protocol == protocol and rule.first in (None, echo) and not rule.last
    is_in_range = (rule.first or 0) <= traffic.number <= (rule.last or rule.first or 65535)
    return rule.protocol == traffic.protocol and is_in_range


def _has_peer(cloud: CloudView, rule: Rule, peer: End) -> bool | None:
    """None if that cannot be seen."""
    if rule.group:
        return peer.port is not None and rule.group in peer.port.group_ids
    cidrs = [rule.cidr] if rule.cidr else None
    if rule.address_group:
        if (members := cloud.get(ADDRESS_GROUP, rule.address_group)) is None:
            return None
        cidrs = members.raw["addresses"]
    address = ip_address(peer.address)
    return cidrs is None or any(address in ip_network(each, strict=False) for each in cidrs)


def _in_words(cloud: CloudView, rule: Rule) -> str:
    numbers = "-".join(map(str, dict.fromkeys(filter(None, (rule.first, rule.last)))))
    named = cloud.get(GROUP, rule.group) if rule.group else None
    named = cloud.get(ADDRESS_GROUP, rule.address_group) if rule.address_group else named
    remote = named.title if named else rule.group or rule.cidr or "anywhere"
    way = "from" if rule.direction == INGRESS else "to"
    return " ".join(filter(None, (rule.protocol or "all", numbers, way, remote)))
