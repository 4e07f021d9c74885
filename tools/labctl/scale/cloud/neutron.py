"""The scale benchmark's Neutron. It has no limits, trunks or QoS policies.

No check may read a whole table, or the cloud's own time would grow with the size of the cluster.
"""

from collections.abc import Callable, Iterator
from ipaddress import IPv4Network, IPv6Network, ip_network

from ...rest import Json
from .addresses import AddressAllocator
from .bodies import DEFAULTS, binding
from .table import PROJECT, Query, Refusal, Table, shown

_RULE = "security_group_rule"
_RULE_IDENTITY = """
    security_group_id direction ethertype protocol port_range_min port_range_max
    remote_ip_prefix remote_group_id remote_address_group_id
""".split()
_ROUTER_INTERFACE = "network:router_interface"
_INDEXED = {
    "network": (),
    "subnet": ("network_id",),
    "subnetpool": (),
    "router": (),
    "port": ("network_id", "device_id", "security_groups", "fixed_ips", "mac_address"),
    "security_group": (),
    _RULE: ("remote_address_group_id",),
    "address_group": (),
    "floatingip": ("port_id",),
}
# A resource is in use while a row of this kind names it in this field.
_USERS = {
    "network": ("port", "network_id"),
    "security_group": ("port", "security_groups"),
    "address_group": (_RULE, "remote_address_group_id"),
}


class Neutron:
    """Keeps a table for each kind, and refuses what names a missing, busy or duplicate resource."""

    def __init__(self) -> None:
        self.tables = {kind: Table(kind, *fields) for kind, fields in _INDEXED.items()}
        self._addresses = AddressAllocator(self.tables["subnet"], self.tables["port"])
        self._rule_identities: set[tuple[object, ...]] = set()
        self._free_ranges: dict[str, Iterator[IPv4Network | IPv6Network]] = {}  # By pool.
        self._completers: dict[str, Callable[[Json], Json]] = {
            "subnet": self._complete_subnet,
            "subnetpool": lambda row: {"ip_version": ip_network(row["prefixes"][0]).version},
            "port": self._complete_port,
            "address_group": lambda row: {"addresses": set(row["addresses"])},
            "floatingip": self._complete_floating_ip,
        }
        self.create("security_group", {"name": "default"})
        outside = self.create("network", {"name": "public", "router:external": True})
        self.create("subnet", {"network_id": outside["id"], "cidr": "198.18.0.0/16"})

    def answer(self, method: str, path: list[str], query: Query, body: Json) -> Json:
        kind = path[0].replace("-", "_").removesuffix("s")
        match method, kind, path[1:]:
            case "GET", "extension", []:
                return {"extensions": [{"alias": "address-group"}]}
            case "GET", _, ["policies"]:
                return {"policies": []}
            case "GET", "quota", [_]:
                return {"quota": dict.fromkeys(self.tables, -1)}
            case "GET", "quota", [_, "details"]:
                return {"quota": {name: _usage(table) for name, table in self.tables.items()}}
            case "GET", _, []:
                return self.tables[kind].page(query)
            case "GET", _, [row_id]:
                return {kind: shown(self.tables[kind].get(row_id), query)}
            case "POST", _, [] if kind in body:
                return {kind: self.create(kind, body[kind])}
            case "POST", _, []:
                return {f"{kind}s": self._create_all(kind, body[f"{kind}s"])}
            case "PUT", _, [row_id]:
                return {kind: self._update(kind, row_id, body[kind])}
            case "PUT" | "DELETE", _, [row_id, "tags", tag]:
                others = [other for other in self.tables[kind].get(row_id)["tags"] if other != tag]
                tags = [*others, tag] if method == "PUT" else others
                self.tables[kind].update(row_id, {"tags": tags})
                return {}
            case "PUT", _, [row_id, action]:
                return self._act(self.tables[kind], row_id, action, body)
            case "DELETE", _, [row_id]:
                if self.tables[kind].get(row_id).get("device_owner") == _ROUTER_INTERFACE:
                    raise Refusal(409, "ServicePortInUse", f"A router has the port {row_id}")
                self.delete(kind, row_id)
                return {}
        raise NotImplementedError

    def create(self, kind: str, fields: Json) -> Json:
        self._check_references(fields)
        fields = DEFAULTS[kind] | fields
        if complete := self._completers.get(kind):
            fields |= complete(fields)
        if kind == _RULE:
            return self._add_rule(fields)
        row = self.tables[kind].add(fields)
        if kind == "security_group":
            for ethertype in ("IPv4", "IPv6"):
                way_out = {"direction": "egress", "ethertype": ethertype}
                self.create(_RULE, {"security_group_id": row["id"], **way_out})
        return row

    def delete(self, kind: str, row_id: str) -> None:
        if kind in _USERS:
            user, field = _USERS[kind]
            if self.tables[user].having(field, row_id):
                raise Refusal(409, "InUse", f"The {kind} {row_id} is in use")
        row = self.tables[kind].remove(row_id)
        if kind == _RULE:
            self._rule_identities.remove(_identity(row))
            group_id = row["security_group_id"]
            self._revise_rules(group_id, lambda rules: [rule for rule in rules if rule is not row])
        for rule in row.get("security_group_rules", ()):
            self._rule_identities.remove(_identity(self.tables[_RULE].remove(rule["id"])))
        for subnet in self.tables["subnet"].having("network_id", row_id):
            self.tables["subnet"].remove(subnet["id"])

    def _create_all(self, kind: str, items: list[Json]) -> list[Json]:
        """Create all of the resources, or none."""
        rows: list[Json] = []
        try:
            for fields in items:
                rows.append(self.create(kind, fields))
        except Refusal:
            for row in rows:
                self.delete(kind, row["id"])
            raise
        return rows

    def _add_rule(self, fields: Json) -> Json:
        identity = _identity(fields)
        if identity in self._rule_identities:
            raise Refusal(409, "SecurityGroupRuleExists", "The security group has such a rule")
        self._rule_identities.add(identity)
        row = self.tables[_RULE].add(fields)
        self._revise_rules(row["security_group_id"], lambda rules: [*rules, row])
        return row

    def _update(self, kind: str, row_id: str, fields: Json) -> Json:
        self._check_references(fields)
        if "binding:host_id" in fields:
            fields |= binding(fields["binding:host_id"])
        if fields.get("fixed_ips"):
            network_id = self.tables[kind].get(row_id)["network_id"]
            fields["fixed_ips"] = self._addresses.fixed_ips(network_id, fields["fixed_ips"], row_id)
        return self.tables[kind].update(row_id, fields)

    def _act(self, table: Table, row_id: str, action: str, body: Json) -> Json:
        row, ports = table.get(row_id), self.tables["port"]
        if action == "tags":
            table.update(row_id, body)
        elif action == "add_router_interface":
            owner = {"device_id": row_id, "device_owner": _ROUTER_INTERFACE}
            ports.update(body["port_id"], owner | {"status": "ACTIVE"})
        elif action == "remove_router_interface":
            if ports.rows.get(body["port_id"], {}).get("device_id") != row_id:
                raise Refusal(404, "RouterInterfaceNotFound", "The router lacks that port")
            self.delete("port", body["port_id"])
        elif action in ("add_addresses", "remove_addresses"):
            present, named = row["addresses"], set(body["addresses"])
            if action == "add_addresses" and named & present:
                raise Refusal(400, "AddressesAlreadyExist", "The group has one of the addresses")
            if action == "remove_addresses" and named - present:
                raise Refusal(404, "AddressesNotFound", "The group lacks one of the addresses")
            present ^= named
            table.update(row_id, {"addresses": present})
            return {table.kind: {"id": row_id}}  # All addresses would take most of a large trial.
        else:
            raise NotImplementedError
        return body

    def _check_references(self, fields: Json) -> None:
        for group_id in filter(None, fields.get("security_groups", ())):
            self.tables["security_group"].get(group_id)
        for kind in ("network", "security_group", "address_group"):
            if row_id := fields.get(f"{kind}_id") or fields.get(f"remote_{kind}_id"):
                self.tables[kind].get(row_id)

    def _revise_rules(self, group_id: str, change: Callable[[list[Json]], list[Json]]) -> None:
        groups = self.tables["security_group"]
        groups.update(group_id, {f"{_RULE}s": change(groups.get(group_id)[f"{_RULE}s"])})

    def _complete_subnet(self, fields: Json) -> Json:
        if pool_id := fields["subnetpool_id"]:
            pool = self.tables["subnetpool"].get(pool_id)
            ranges = ip_network(pool["prefixes"][0]).subnets(new_prefix=pool["default_prefixlen"])
            cidr = next(self._free_ranges.setdefault(pool_id, ranges))
        else:
            cidr = ip_network(fields["cidr"])
        spans = [{"start": str(cidr[2]), "end": str(cidr[-2])}]
        usual = {"gateway_ip": str(cidr[1]), "allocation_pools": spans}
        return usual | fields | {"cidr": str(cidr), "ip_version": cidr.version}

    def _complete_port(self, fields: Json) -> Json:
        network_id = fields["network_id"]
        return binding(fields.get("binding:host_id", "")) | {
            "fixed_ips": self._addresses.fixed_ips(network_id, fields.get("fixed_ips", [])),
            "mac_address": self._addresses.mac_address(network_id, fields.get("mac_address")),
        }

    def _complete_floating_ip(self, fields: Json) -> Json:
        port = self.create("port", {"network_id": fields["floating_network_id"], "project_id": ""})
        return {"floating_ip_address": port["fixed_ips"][0]["ip_address"]}


def _identity(rule: Json) -> tuple[object, ...]:
    return tuple(rule.get(name) for name in _RULE_IDENTITY)


def _usage(table: Table) -> Json:
    used = sum(row["project_id"] == PROJECT for row in table.rows.values())
    return {"used": used, "limit": -1, "reserved": 0}
