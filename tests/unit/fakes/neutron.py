import copy
import itertools
import uuid
from collections import defaultdict

from k8s_neutron.cloud.neutron import Neutron
from k8s_neutron.cloud.session import CloudError

PROJECT = "our-project"


class FakeNeutron:
    """Pages of three. Like the real one for some fields, it ignores a filter on description."""

    def __init__(self):
        self.store = defaultdict(dict)
        self.requests = []
        self.before_request = self.after_request = lambda method, path: None
        self.details = {"bound_drivers": {"0": "ovn"}}
        self._serial = itertools.count(2)
        self.network = self.add("network", name="net", mtu=1442)
        self.subnet = self.add("subnet", name="pods", network_id=self.network["id"])

    @property
    def client(self):
        return Neutron(self, PROJECT, "ours")

    @property
    def ports(self):
        return list(self.store["port"].values())

    def add(self, kind, /, **fields):
        serial = next(self._serial)
        made = {"id": str(uuid.uuid4()), "project_id": PROJECT, "name": "", "tags": []}
        made |= {"description": "", "created_at": f"{serial:09}", **self._defaults(kind, serial)}
        made |= fields
        self.store[kind][made["id"]] = made
        if kind == "port":
            address = f"10.0.{serial // 256}.{serial % 256}"
            made["fixed_ips"] = [{"subnet_id": self.subnet["id"], "ip_address": address}]
        if kind == "subnet":
            self.store["network"][made["network_id"]]["subnets"].append(made["id"])
        if kind == "security_group_rule":
            self.store["security_group"][made["security_group_id"]][f"{kind}s"].append(made)
        return made

    def _defaults(self, kind, serial):
        if kind == "port":
            return {
                "network_id": self.network["id"],
                "mac_address": f"fa:16:3e:00:{serial // 256:02x}:{serial % 256:02x}",
                "status": "DOWN",
                "device_owner": "",
                "binding:vif_type": "ovs",
                "binding:vif_details": dict(self.details),
            }
        subnet = {"cidr": "10.0.0.0/16", "gateway_ip": "10.0.0.1", "ip_version": 4}
        return {
            "network": {"subnets": []},
            "subnet": {**subnet, "host_routes": []},
            "security_group": {"security_group_rules": []},
            "security_group_rule": {"protocol": None},
        }[kind]

    def neutron(self, method, path, body=None, **query):
        self.before_request(method, path)
        self.requests.append((method, path))
        answer = copy.deepcopy(self._answer(method, path, body, query))
        self.after_request(method, path)
        return answer

    def _answer(self, method, path, body, query):
        collection, *rest = path.split("/")
        kind = collection.replace("-", "_").removesuffix("s")
        if not rest:
            return {kind: self.add(kind, **body[kind])} if body else self._page(kind, query)
        if rest[0] not in self.store[kind]:
            raise CloudError(404, "NotFound", f"no {path}")
        if method == "DELETE":
            del self.store[kind][rest[0]]
            return {}
        self.store[kind][rest[0]].update(body.get(kind, body) if body else {})
        return {kind: self.store[kind][rest[0]]}

    def _page(self, kind, query):
        filters = {key: query[key] for key in ("id", "name", "network_id") if key in query}
        found = [each for each in self.store[kind].values() if filters.items() <= each.items()]
        found = sorted(found, key=lambda each: each["created_at"])
        found = [each for each in found if each["created_at"] > query.get("marker", "")]
        link = [{"rel": "next", "href": f"//x?marker={each['created_at']}"} for each in found[2:3]]
        return {f"{kind}s": found[:3], f"{kind}s_links": link}
