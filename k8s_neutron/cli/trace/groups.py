"""Works out what a port and its security groups do with one packet."""

from collections.abc import Iterable
from ipaddress import ip_address, ip_network

from k8s_neutron.cli import selection
from k8s_neutron.cli.cloud_view import CloudView, Resource
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import intent
from k8s_neutron.cli.trace.intent import Intent
from k8s_neutron.cli.trace.model import BLOCKED, ICMP, PASSES, UNKNOWN, End, Hop, Traffic
from k8s_neutron.cli.trace.packet import Packet
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.octavia.model import ACTIVE
from k8s_neutron.controller.security_group_choice import GROUPS_ANNOTATION
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.addresses import family_of

_ECHO_REQUEST = {4: ("icmp", 8), 6: ("ipv6-icmp", 128)}  # Neutron's protocol, and the ICMP type.
_REPAIR = "The controller repairs that at its next resync. If not, see: k8s-neutron status"


def at_port(snapshot: Snapshot, end: End, direction: str, peer: End, traffic: Traffic) -> Hop:
    """Return the hop at an end's port."""
    where, port, pod = end.where, end.port, end.pod
    if port is None:
        why = f"No port has {end.address}, the address of {end.title}"
        return Hop(direction, where, BLOCKED, why, f"{why}. {_REPAIR}")
    if port.status != ACTIVE:
        why = f"The port {port.id} of {end.title} is {port.status}"
        return Hop(direction, where, BLOCKED, why, f"{why}." if pod else "")

    verdict, why = _by_port(snapshot.cloud, port, direction, peer, traffic)
    hop = Hop(direction, where, verdict, why)
    if verdict == BLOCKED:
        words = _describe_packet(direction, peer, traffic)
        hop = hop._replace(cause=f"No security group of {end.title} allows {words}")
    if pod is None or verdict == UNKNOWN:
        return hop

    packet = Packet(snapshot, pod, direction, peer, traffic)
    intended = intent.of_policies(packet)
    if verdict == BLOCKED:
        intended = intent.against_load_balancers(packet) or intended
    if intended.allows is None and verdict == BLOCKED:
        intended = _by_configuration(snapshot, pod, direction, peer, traffic) or intended
    if intended.allows is None:
        return hop
    if intended.allows == (verdict == PASSES):
        return hop._replace(why=f"{intended.sentence}. {why}", cause=intended.sentence)
    deed = "lets it through" if verdict == PASSES else "blocks it"
    difference = f"For {direction} at {end.title}, {intended.why}, yet the cloud {deed}."
    return hop._replace(difference=f"{difference} {_remedy(snapshot, pod)}")


def _remedy(snapshot: Snapshot, pod: Pod) -> str:
    """Say what ends a difference. No resync does while one of the pod's policies is refused."""
    for policy in snapshot.cluster.policies_of(pod):
        if policy.error:
            return f"Correct {title_of(policy)}, which allows nothing since {policy.error}."
        if cause := snapshot.policies_not_in_force.get(policy.uid):
            return f"The controller cannot put {title_of(policy)} in force. {cause}"
    for cluster_policy, _ in selection.cluster_policies_of(snapshot.cluster, pod):
        if lack := snapshot.cluster.lack_of_force(cluster_policy):
            return f"{title_of(cluster_policy)} is not in force. {lack}"
    return _REPAIR


def _by_configuration(
    snapshot: Snapshot, pod: Pod, direction: str, peer: End, traffic: Traffic
) -> Intent | None:
    """Return an intent if the pod should have the configured groups, and they allow the packet."""
    if GROUPS_ANNOTATION in pod.annotations:
        return None
    verdict, _ = _by_groups(snapshot.cloud, snapshot.topology.group_ids, direction, peer, traffic)
    return Intent(True, "pod_security_groups allow it") if verdict == PASSES else None


def _by_port(
    cloud: CloudView, port: Resource, direction: str, peer: End, traffic: Traffic
) -> tuple[str, str]:
    """Return the port's verdict, and the reason for it."""
    if port.is_of_neutron and traffic.protocol == ICMP:
        return PASSES, "Neutron's own port answers pings"
    if port.is_of_neutron:
        return UNKNOWN, "The port is Neutron's own, so security groups do not decide"
    if not port.raw.get("port_security_enabled", True):
        return PASSES, "The port has port security off"
    return _by_groups(cloud, port.group_ids, direction, peer, traffic)


def _by_groups(
    cloud: CloudView, group_ids: Iterable[str], direction: str, peer: End, traffic: Traffic
) -> tuple[str, str]:
    """Return the verdict of these security groups, and the reason for it."""
    names, unreadable_ids = [], []
    for group_id in group_ids:
        resource = cloud.get(GROUP, group_id)
        if resource is None:
            unreadable_ids.append(group_id)
            continue
        names.append(resource.title)
        group = SecurityGroup.parse(resource.raw)
        for rule, rule_id in group.rules.items():
            if rule.direction != direction or not _has_traffic(rule, peer, traffic):
                continue
            has_peer = _has_peer(cloud, rule, peer)
            if has_peer is None:
                unreadable_ids.append(str(rule.address_group))
            elif has_peer:
                why = f"Group {resource.title}, rule {rule_id}: {_describe_rule(cloud, rule)}"
                if group.is_stateful:
                    return PASSES, why
                return UNKNOWN, f"{why}. The group is stateless, so replies need a rule too"
    if unreadable_ids:
        return UNKNOWN, f"This user may not read the group {some(unreadable_ids)}"
    if not names:
        return BLOCKED, "The port has no security group"
    packet = _describe_packet(direction, peer, traffic)
    return BLOCKED, f"The port's security groups ({some(sorted(names))}) have no rule for {packet}"


def _has_traffic(rule: Rule, peer: End, traffic: Traffic) -> bool:
    if rule.version != family_of(peer.address):
        return False
    if rule.protocol is None:
        return True
    if traffic.number is None:  # The two numbers of an ICMP rule are a type and a code.
        protocol, icmp_type = _ECHO_REQUEST[rule.version]
        return rule.protocol == protocol and rule.first in (None, icmp_type) and not rule.last
    is_in_range = (rule.first or 0) <= traffic.number <= (rule.last or rule.first or 65535)
    return rule.protocol == traffic.protocol and is_in_range


def _has_peer(cloud: CloudView, rule: Rule, peer: End) -> bool | None:
    """Return True if the rule's remote includes the peer, or None if the remote cannot be read."""
    if rule.group:
        return peer.port is not None and rule.group in peer.port.group_ids
    if rule.address_group:
        address_group = cloud.get(ADDRESS_GROUP, rule.address_group)
        if address_group is None:
            return None
        cidrs = address_group.raw["addresses"]
    elif rule.cidr:
        cidrs = [rule.cidr]
    else:
        return True
    address = ip_address(peer.address)
    return any(address in ip_network(cidr, strict=False) for cidr in cidrs)


def _describe_packet(direction: str, peer: End, traffic: Traffic) -> str:
    return f"{traffic} {_preposition(direction)} {peer.address}"


def _describe_rule(cloud: CloudView, rule: Rule) -> str:
    """Return words such as: tcp 80-90 from 10.0.0.0/8."""
    numbers = dict.fromkeys(str(number) for number in (rule.first, rule.last) if number)
    remote_group = None
    if rule.address_group:
        remote_group = cloud.get(ADDRESS_GROUP, rule.address_group)
    elif rule.group:
        remote_group = cloud.get(GROUP, rule.group)
    remote = remote_group.title if remote_group else rule.group or rule.cidr or "anywhere"
    words = rule.protocol or "all", "-".join(numbers), _preposition(rule.direction), remote
    return " ".join(filter(None, words))


def _preposition(direction: str) -> str:
    return "from" if direction == INGRESS else "to"
