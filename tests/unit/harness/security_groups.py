"""Security groups, and which packets they let through. A packet is (remote, protocol, port)."""

from functools import lru_cache, partial

from tests.policies import firewall
from tests.unit.harness.pods import annotated_port, port_of

INGRESS, EGRESS = "ingress", "egress"


def add_group(harness, name, **fields):
    """Add a security group without rules, and return its id."""
    group = harness.cloud.add("security_group", name=name, **fields)
    for rule in list(group["security_group_rules"]):
        harness.cloud.delete("security_group_rule", rule)
    return group["id"]


def add_rule(harness, group_id, **fields):
    return harness.cloud.add("security_group_rule", security_group_id=group_id, **fields)


def group_names(harness, pod):
    groups = harness.cloud.store["security_group"]
    names = (groups[group_id]["name"] for group_id in port_of(harness, pod)["security_groups"])
    return {name.removeprefix("k8s-neutron-") for name in names}


def passes(harness, pod, direction, remote, port=80, protocol="TCP"):
    packet = remote, protocol, port
    return bool(passing_packets(harness, port_of(harness, pod), direction, (packet,)))


def admits(harness, pod, sender):
    """Return True if the port in the pod's VIF annotation lets the sender in on TCP port 80."""
    packet = sender, "TCP", 80
    return bool(passing_packets(harness, annotated_port(harness, pod), INGRESS, (packet,)))


def passing_packets(harness, port, direction, packets):
    cloud = harness.cloud
    groups = (cloud.store["security_group"][group_id] for group_id in port["security_groups"])
    rules = (rule for group in groups for rule in group["security_group_rules"])
    matched = (_matched(cloud, rule, packets) for rule in rules if rule["direction"] == direction)
    return frozenset().union(*matched)


def _matched(cloud, rule, packets):
    remotes = firewall.remotes_of(rule, partial(_addresses_in, cloud))
    names = "ethertype", "protocol", "port_range_min", "port_range_max"
    fields = tuple((name, rule.get(name)) for name in names)
    return _matching(fields, None if remotes is None else tuple(remotes), packets)


def _addresses_in(cloud, group_id):
    if group := cloud.store["address_group"].get(group_id):
        return group["addresses"]
    ports = (port for port in cloud.ports if group_id in port["security_groups"])
    return [fixed["ip_address"] for port in ports for fixed in port["fixed_ips"]]


@lru_cache(maxsize=1000)
def _matching(fields, remotes, packets):
    rule, addresses = dict(fields), {packet[0] for packet in packets}
    named = {address for address in addresses if firewall.has_remote(rule, remotes, address)}
    return frozenset(
        packet for packet in packets if packet[0] in named and firewall.has_port(rule, *packet[1:])
    )
