"""The scale benchmark's Octavia, with OVN's provider."""

from ...rest import Json
from .bodies import DEFAULTS
from .neutron import Neutron
from .table import Query, Table

_VIP_PORT, _ADDITIONAL_VIP_PORT = "ovn-lb-vip-", "ovn-lb-vip-additional-1-"


class Octavia:
    """Creates and deletes whole load balancers, and changes their members."""

    def __init__(self, neutron: Neutron) -> None:
        self._neutron = neutron
        self._load_balancers = Table("loadbalancer")
        self._listeners = Table("listener", "loadbalancer_id")
        self._pools = Table("pool", "loadbalancer_id")
        self._members = Table("member", "pool_id")
        tables = self._load_balancers, self._listeners, self._pools, self._members
        self._by_path = {f"{table.kind}s": table for table in tables}

    def answer(self, method: str, path: list[str], query: Query, body: Json) -> Json:
        match method, path:
            case "GET", ["providers"]:
                return {"providers": [{"name": "ovn"}]}
            case "GET", ["quotas", _]:
                return {"quota": {"load_balancer": -1}}
            case "GET", [kind]:
                return self._by_path[kind].page(query)
            case "GET", ["loadbalancers", load_balancer_id]:
                return {"loadbalancer": self._load_balancers.get(load_balancer_id)}
            case "GET", ["pools", pool_id]:
                return {"pool": self._pools.get(pool_id)}
            case "GET", ["pools", pool_id, "members"]:
                return self._members.page({**query, "pool_id": [pool_id]})
            case "POST", ["loadbalancers"]:
                created = self._create(body["loadbalancer"])
                # Only this answer is pending. The next request finds the work done.
                return {"loadbalancer": created | {"provisioning_status": "PENDING_CREATE"}}
            case "DELETE", ["loadbalancers", load_balancer_id]:
                self._delete(load_balancer_id)
                return {}
            case "PUT", ["pools", pool_id, "members"]:
                self._set_members(pool_id, body["members"])
                return {}
            case "PUT", ["pools", pool_id, "members", member_id]:
                self._members.update(member_id, body["member"])
                self._note_members(pool_id)
                return {}
            case "DELETE", ["pools", pool_id, "members", member_id]:
                self._members.remove(member_id)
                self._note_members(pool_id)
                return {}
        raise NotImplementedError

    def _create(self, fields: Json) -> Json:
        listeners = fields.pop("listeners")
        load_balancer_id = _add(self._load_balancers, fields)
        first = {"subnet_id": fields["vip_subnet_id"], "ip_address": fields.get("vip_address")}
        port = self._vip_port(_VIP_PORT + load_balancer_id, first)
        for vip in fields.get("additional_vips", ()):
            self._vip_port(_ADDITIONAL_VIP_PORT + load_balancer_id, vip)
        made: Json = {"listeners": [], "pools": [], "vip_network_id": port["network_id"]}
        parent = {"loadbalancer_id": load_balancer_id, "loadbalancers": [{"id": load_balancer_id}]}
        for listener in listeners:
            pool = listener.pop("default_pool")
            pool_id = _add(self._pools, pool | parent)
            self._set_members(pool_id, pool["members"])
            listener_id = _add(self._listeners, listener | parent | {"default_pool_id": pool_id})
            made["listeners"].append({"id": listener_id})
            made["pools"].append({"id": pool_id})
        made |= {"vip_port_id": port["id"], "vip_address": port["fixed_ips"][0]["ip_address"]}
        return self._load_balancers.update(load_balancer_id, made)

    def _delete(self, load_balancer_id: str) -> None:
        load_balancer = self._load_balancers.remove(load_balancer_id)
        for listener in load_balancer["listeners"]:
            self._listeners.remove(listener["id"])
        for pool in load_balancer["pools"]:
            for member in self._pools.remove(pool["id"])["members"]:
                self._members.remove(member["id"])
        for prefix in (_VIP_PORT, _ADDITIONAL_VIP_PORT):
            for port in self._neutron.tables["port"].having("name", prefix + load_balancer_id):
                self._neutron.delete("port", port["id"])

    def _vip_port(self, name: str, vip: Json) -> Json:
        network_id = self._neutron.tables["subnet"].get(vip["subnet_id"])["network_id"]
        fields = {"name": name, "network_id": network_id, "fixed_ips": [vip]}
        return self._neutron.create("port", fields)

    def _set_members(self, pool_id: str, members: list[Json]) -> None:
        for member in self._members.having("pool_id", pool_id):
            self._members.remove(member["id"])
        for member in members:
            _add(self._members, member | {"pool_id": pool_id})
        self._note_members(pool_id)

    def _note_members(self, pool_id: str) -> None:
        """List the members in their pool, and move the load balancer's updated_at on."""
        members = [{"id": member["id"]} for member in self._members.having("pool_id", pool_id)]
        pool = self._pools.update(pool_id, {"members": members})
        self._load_balancers.update(pool["loadbalancer_id"], {})


def _add(table: Table, fields: Json) -> str:
    return str(table.add(DEFAULTS[table.kind] | fields)["id"])
