"""Octavia with OVN's provider: whole load balancers, and batches of members."""

from ...rest import Json
from .bodies import DEFAULTS
from .neutron import Neutron
from .table import Query, Table


class Octavia:
    def __init__(self, neutron: Neutron) -> None:
        self._neutron = neutron
        self._balancers = Table("loadbalancer")
        self._listeners = Table("listener", "loadbalancer_id")
        self._pools = Table("pool", "loadbalancer_id")
        self._members = Table("member", "pool_id")
        tables = self._balancers, self._listeners, self._pools, self._members
        self._by_path = {f"{each.kind}s": each for each in tables}

    def answer(self, method: str, path: list[str], query: Query, body: Json) -> Json:
        match method, path:
            case "GET", ["providers"]:
                return {"providers": [{"name": "ovn"}]}
            case "GET", [kind]:
                return self._by_path[kind].page(query)
            case "GET", ["loadbalancers", balancer_id]:
                return {"loadbalancer": self._balancers.get(balancer_id)}
            case "GET", ["pools", pool_id]:
                return {"pool": self._pools.get(pool_id)}
            case "GET", ["pools", pool_id, "members"]:
                return self._members.page({**query, "pool_id": [pool_id]})
            case "POST", ["loadbalancers"]:
                return {"loadbalancer": self._create(body["loadbalancer"])}
            case "PUT", ["pools", pool_id, "members"]:
                self._set_members(pool_id, body["members"])
                return {}
        raise NotImplementedError

    def _create(self, fields: Json) -> Json:
        listeners = fields.pop("listeners")
        balancer_id = _add(self._balancers, fields)
        first = {"subnet_id": fields["vip_subnet_id"], "ip_address": fields.get("vip_address")}
        port = self._vip_port(f"ovn-lb-vip-{balancer_id}", first)
        for vip in fields.get("additional_vips", ()):
            self._vip_port(f"ovn-lb-vip-additional-1-{balancer_id}", vip)
        made: Json = {"listeners": [], "pools": [], "vip_network_id": port["network_id"]}
        parent = {"loadbalancer_id": balancer_id, "loadbalancers": [{"id": balancer_id}]}
        for listener in listeners:
            pool = listener.pop("default_pool")
            pool_id = _add(self._pools, pool | parent)
            self._set_members(pool_id, pool["members"])
            listener_id = _add(self._listeners, listener | parent | {"default_pool_id": pool_id})
            made["listeners"].append({"id": listener_id})
            made["pools"].append({"id": pool_id})
        made |= {"vip_port_id": port["id"], "vip_address": port["fixed_ips"][0]["ip_address"]}
        return self._balancers.update(balancer_id, made)

    def _vip_port(self, name: str, vip: Json) -> Json:
        network_id = self._neutron.tables["subnet"].get(vip["subnet_id"])["network_id"]
        fields = {"name": name, "network_id": network_id, "fixed_ips": [vip]}
        return self._neutron.create("port", fields)

    def _set_members(self, pool_id: str, members: list[Json]) -> None:
        for member in self._members.having("pool_id", pool_id):
            self._members.remove(member["id"])
        made = [{"id": _add(self._members, each | {"pool_id": pool_id})} for each in members]
        pool = self._pools.update(pool_id, {"members": made})
        self._balancers.update(pool["loadbalancer_id"], {})


def _add(table: Table, fields: Json) -> str:
    return str(table.add(DEFAULTS[table.kind] | fields)["id"])
