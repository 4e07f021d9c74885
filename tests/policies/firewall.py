"""What Neutron's rules let through, from their fields in its API."""

from tests.policies.definition import lies_in


def remotes_of(rule, members):
    """members gives the CIDRs of an address group or a security group. None is anyone."""
    if named := rule.get("remote_address_group_id") or rule.get("remote_group_id"):
        return members(named)
    return [rule["remote_ip_prefix"]] if rule.get("remote_ip_prefix") else None


def has_remote(rule, remotes, address):
    is_of_family = rule["ethertype"] == ("IPv6" if ":" in address else "IPv4")
    return is_of_family and (remotes is None or any(lies_in(address, remote) for remote in remotes))


def has_port(rule, protocol, port):
    if rule.get("protocol") is None:
        return True
    low, high = rule.get("port_range_min") or 0, rule.get("port_range_max") or 65535
    return rule["protocol"] == protocol.lower() and low <= port <= high


def passes(rules, members, direction, remote, protocol, port):
    return any(
        rule["direction"] == direction
        and has_port(rule, protocol, port)
        and has_remote(rule, remotes_of(rule, members), remote)
        for rule in rules
    )
