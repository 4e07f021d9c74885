"""Neutron. It refuses what names a missing or busy resource, and has no quotas."""

import itertools
from collections.abc import Callable, Iterator
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from ...rest import Json
from .bodies import DEFAULTS, binding
from .table import Query, Refusal, Table, shown

_RULE = "security_group_rule"
_INDEXED = {
    "network": (),
    "subnet": ("network_id",),
    "subnetpool": (),
    "router": (),
    "port": ("network_id", "device_id", "security_groups", "fixed_ips"),
    "security_group": (),
    _RULE: ("remote_address_group_id",),
    "address_group": (),
    "floatingip": ("port_id",),
}
_USERS = {
    "network": ("port", "network_id"),
    "security_group": ("port", "security_groups"),
    "address_group": (_RULE, "remote_address_group_id"),
}


class Neutron:
    def __init__(self) -> None:
        self.tables = {kind: Table(kind, *fields) for kind, fields in _INDEXED.items()}
        self._serial = itertools.count(1)
        self._free_ranges: dict[str, Iterator[IPv4Network | IPv6Network]] = {}  # By pool.
        self._completers: dict[str, Callable[[Json], Json]] = {
            "subnet": self._complete_subnet,
            "subnetpool": lambda row: {"ip_version": ip_network(row["prefixes"][0]).version},
            "port": self._complete_port,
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
            case "GET", "quota", [_, "details"]:
                used = {name: len(table.rows) for name, table in self.tables.items()}
                return {"quota": {k: {"used": used[k], "limit": -1, "reserved": 0} for k in used}}
            case "GET", _, []:
                return self.tables[kind].page(query)
            case "GET", _, [row_id]:
                return {kind: shown(self.tables[kind].get(row_id), query)}
            case "POST", _, [] if kind in body:
                return {kind: self.create(kind, body[kind])}
            case "POST", _, []:
                return {f"{kind}s": [self.create(kind, each) for each in body[f"{kind}s"]]}
            case "PUT", _, [row_id]:
                return {kind: self._update(kind, row_id, body[kind])}
            case "PUT", _, [row_id, action]:
                return self._act(self.tables[kind], row_id, action, body)
            case "DELETE", _, [row_id]:
                self.delete(kind, row_id)
                return {}
        raise NotImplementedError

    def create(self, kind: str, fields: Json) -> Json:
        self._check_references(fields)
        fields = DEFAULTS[kind] | fields
        if complete := self._completers.get(kind):
            fields |= complete(fields)
        row = self.tables[kind].add(fields)
        if kind == _RULE:
            self._revise_rules(row["security_group_id"], lambda rules: [*rules, row])
        for version in (4, 6) if kind == "security_group" else ():
            way_out = {"direction": "egress", "ethertype": f"IPv{version}"}
            self.create(_RULE, {"security_group_id": row["id"], **way_out})
        return row

    def delete(self, kind: str, row_id: str) -> None:
        if kind in _USERS and self.tables[_USERS[kind][0]].having(_USERS[kind][1], row_id):
            raise Refusal(409, "InUse", f"The {kind} {row_id} is in use")
        row = self.tables[kind].remove(row_id)
        if kind == _RULE:
            group_id = row["security_group_id"]
            self._revise_rules(group_id, lambda rules: [e for e in rules if e is not row])
        for rule in row.get("security_group_rules", ()):
            self.tables[_RULE].remove(rule["id"])
        for subnet in self.tables["subnet"].having("network_id", row_id):
            self.tables["subnet"].remove(subnet["id"])

    def _update(self, kind: str, row_id: str, fields: Json) -> Json:
        self._check_references(fields)
        if "binding:host_id" in fields:
            fields |= binding(fields["binding:host_id"])
        return self.tables[kind].update(row_id, fields)

    def _act(self, table: Table, row_id: str, action: str, body: Json) -> Json:
        row = table.get(row_id)
        if action == "tags":
            table.update(row_id, body)
        elif action == "add_router_interface":
            owner = {"device_id": row_id, "device_owner": "network:router_interface"}
            self.tables["port"].update(body["port_id"], owner | {"status": "ACTIVE"})
        elif action == "remove_router_interface":
            self.delete("port", body["port_id"])
        elif action in ("add_addresses", "remove_addresses"):
            present, named = set(row["addresses"]), set(body["addresses"])
            if named & present if action == "add_addresses" else named - present:
                raise Refusal(400, "BadRequest", f"Cannot {action}")
            return {table.kind: table.update(row_id, {"addresses": list(present ^ named)})}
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

    def _complete_subnet(self, given: Json) -> Json:
        if pool_id := given["subnetpool_id"]:
            pool = self.tables["subnetpool"].get(pool_id)
            ranges = ip_network(pool["prefixes"][0]).subnets(new_prefix=pool["default_prefixlen"])
            cidr = next(self._free_ranges.setdefault(pool_id, ranges))
        else:
            cidr = ip_network(given["cidr"])
        spans = [{"start": str(cidr[2]), "end": str(cidr[-2])}]
        usual = {"gateway_ip": str(cidr[1]), "allocation_pools": spans}
        return usual | given | {"cidr": str(cidr), "ip_version": cidr.version}

    def _complete_port(self, given: Json) -> Json:
        subnets = self.tables["subnet"].having("network_id", given["network_id"])
        by_family = {each["ip_version"]: {"subnet_id": each["id"]} for each in subnets}
        addresses: list[Json] = []
        for asked in given.get("fixed_ips") or by_family.values():
            address = asked.get("ip_address") or self._free_address(asked["subnet_id"], addresses)
            if self._is_taken(address):
                raise Refusal(409, "IpAddressAlreadyAllocated", f"{address} is taken")
            addresses.append({"subnet_id": asked["subnet_id"], "ip_address": address})
        mac = "fa:16:3e:" + next(self._serial).to_bytes(3).hex(":")
        bound = binding(given.get("binding:host_id", ""))
        return bound | {"fixed_ips": addresses, "mac_address": mac}

    def _complete_floating_ip(self, given: Json) -> Json:
        port = self.create("port", {"network_id": given["floating_network_id"], "project_id": ""})
        return {"floating_ip_address": port["fixed_ips"][0]["ip_address"]}

    def _free_address(self, subnet_id: str, chosen: list[Json]) -> str:
        span = self.tables["subnet"].get(subnet_id)["allocation_pools"][0]
        first, last = ip_address(span["start"]), ip_address(span["end"])
        for address in (str(first + step) for step in range(int(last) - int(first) + 1)):
            if not self._is_taken(address) and all(e["ip_address"] != address for e in chosen):
                return address
        raise Refusal(409, "IpAddressGenerationFailure", "The subnet is full")

    def _is_taken(self, address: str) -> bool:
        return bool(self.tables["port"].having("fixed_ips", f"ip_address={address}"))
