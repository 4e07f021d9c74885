"""Makes a project large, with ports and security groups that only Neutron's database has.

Creating so many would take Neutron hours. The ports have revision tags, and no cluster's mark.
"""

from functools import partial

from k8s_neutron.cloud.neutron import revision_tags

from .openstack import sql

SUBNET = "10.128.0.0/12"  # The ports' subnet must have this range.

_RULES_IN_A_GROUP = 4
# The rows' standard attributes have negative ids, which leave the table's counter as it is.
_FIRST_ATTRIBUTE = -(2 * 10**9)
_REVISION = "5 + seq % 4"


def insert_ports(count: int, project: str, network: str, subnet: str) -> None:
    insert, attribute, port = partial(_insert, count), *_insert_attributes(count, "ports", 1)
    mac = "concat_ws(':', 'fa:16:3e', substr(hex(seq + 0x100000), 1, 2), "
    mac += "substr(hex(seq + 0x100000), 3, 2), substr(hex(seq + 0x100000), 5, 2))"
    insert(
        "ports (id, standard_attr_id, project_id, network_id, mac_address, admin_state_up, "
        "status, device_id, device_owner)",
        f"{port}, {attribute}, '{project}', '{network}', {mac}, 1, 'ACTIVE', seq, 'compute:bench'",
    )
    insert("ipallocations", f"{port}, inet_ntoa(0x0a800100 + seq), '{subnet}', '{network}'")
    insert("ml2_port_bindings", f"{port}, 'n1', 'ovs', 'normal', '', '', 'ACTIVE'")
    insert("portsecuritybindings", f"{port}, 1")
    prefix = revision_tags.tag_for(0).removesuffix("0")
    for tag in ("'k8s-neutron'", "'k8s-neutron-cluster=bench'", f"concat('{prefix}', {_REVISION})"):
        insert("tags", f"{attribute}, {tag}")


def insert_groups(count: int, project: str) -> None:
    attribute, group = _insert_attributes(count, "security_groups", 2)
    _insert(count, "securitygroups", f"'{project}', {group}, seq, {attribute}, 1")
    for number in range(_RULES_IN_A_GROUP):
        attribute, rule = _insert_attributes(count, "security_group_rules", 3 + number)
        _insert(
            count,
            "securitygrouprules (id, standard_attr_id, project_id, security_group_id, direction, "
            "ethertype, protocol)",
            f"{rule}, {attribute}, '{project}', {group}, 'ingress', 'IPv4', {number + 1}",
        )


def _insert_attributes(count: int, kind: str, series: int) -> tuple[str, str]:
    """Return the expressions for the new rows' ids, and for the ids of their resources."""
    attribute = f"{_FIRST_ATTRIBUTE + series * 10**6} + cast(seq as signed)"
    _insert(count, "standardattributes", f"{attribute}, '{kind}', now(), now(), '', {_REVISION}")
    return attribute, f"concat(left(md5({attribute}), 8), '-0000-4000-8000-00', abs({attribute}))"


def _insert(count: int, table: str, values: str) -> None:
    sql(f"insert into neutron.{table} select {values} from neutron.seq_1_to_{count}")


def delete_all() -> None:
    """All other rows go with their standard attributes."""
    sql("delete from neutron.standardattributes where id < 0")
