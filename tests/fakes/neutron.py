import itertools
import uuid
from collections import defaultdict
from ipaddress import ip_address, ip_network

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.pages import plural
from k8s_neutron.cloud.session import CloudError
from tests.fakes.copies import clone
from tests.fakes.logs import FakeLogs
from tests.fakes.projects import PROJECT, FakeProjects
from tests.fakes.qos import FakeQos
from tests.fakes.revisions import FakeRevisions
from tests.fakes.routers import INTERFACE, FakeRouterInterfaces
from tests.fakes.trunks import FakeTrunks

_FILTERS = "id name network_id device_id device_owner router:external revision_number".split()
_RULE = """
    direction ethertype protocol port_range_min port_range_max
    remote_ip_prefix remote_group_id remote_address_group_id
""".split()


class FakeNeutron(FakeTrunks, FakeQos, FakeLogs, FakeRevisions, FakeProjects, FakeRouterInterfaces):
    """Pages of three. Like the real one for some fields, it ignores a filter on description."""

    def __init__(self):
        super().__init__()
        self.store = defaultdict(dict)
        self.requests = []
        self.quotas = {}
        self.first_rules = []
        self.is_stateful = True  # What a new security group is, unless its request says so.
        self.extensions = []
        self.page = 3
        self.is_member = False  # Then the user may neither bind ports nor see their bindings.
        self.live_hosts = None  # If set, ports bind only on these hosts.
        self.attached = set()  # The ports that a router really has.
        self.before_request = self.after_request = lambda method, path: None
        self.details = {"bound_drivers": {"0": "ovn"}}
        self._serial = itertools.count(2)
        self._gateway_addresses = ip_network("198.18.0.0/16").hosts()
        self.network = self.add("network", name="net", mtu=1442)
        self.subnet = self.add("subnet", name="pods", network_id=self.network["id"])

    @property
    def client(self):
        return Neutron(self, PROJECT, "ours")

    @property
    def ports(self):
        return self.all("port")

    def all(self, kind, **wanted):
        return [
            resource for resource in self.store[kind].values() if wanted.items() <= resource.items()
        ]

    def add(self, kind, /, **fields):
        project = fields.get("project_id", PROJECT)
        if self.used(kind, project) >= self.quotas_of(project).get(kind, 10**6):
            raise CloudError(409, "OverQuota", "over quota")
        if kind == "security_group" and self.first_rules:
            self._require_quota("security_group_rule", len(self.first_rules), project)
        serial = next(self._serial)
        made = {"id": str(uuid.uuid4()), "project_id": PROJECT, "name": "", "tags": []}
        made |= {"description": "", "created_at": f"{serial:09}", **self._defaults(kind, serial)}
        made |= fields
        if kind in ("port", "subnet"):
            self._require("network", made["network_id"])
        if kind in ("port", "security_group_rule"):
            self._check_references(made)
            self.require_own_groups(project, made)
        if kind == "port":
            if self.all("port", network_id=made["network_id"], mac_address=made["mac_address"]):
                raise CloudError(409, "MacAddressInUse", "taken")
            made["fixed_ips"] = self._addresses(made["network_id"], made.get("fixed_ips"))
        if kind == "subnet":
            self._lay_out(made)
        if kind == "router":
            self._give_gateway_address(made)
        if kind == "subnetpool":
            made["ip_version"] = ip_network(made["prefixes"][0]).version
        if kind == "security_group_rule":
            self.store["security_group"][made["security_group_id"]][f"{kind}s"].append(made)
        self.store[kind][made["id"]] = made
        for rule in self.first_rules if kind == "security_group" else ():
            self.add(
                "security_group_rule", security_group_id=made["id"], project_id=project, **rule
            )
        return made

    def _give_gateway_address(self, fields):
        """No address is given twice, so a test notices a gateway that was made anew."""
        gateway = fields.get("external_gateway_info")
        if gateway and "external_fixed_ips" not in gateway:
            fixed = {"subnet_id": "external", "ip_address": str(next(self._gateway_addresses))}
            fields["external_gateway_info"] = gateway | {"external_fixed_ips": [fixed]}

    def _require_quota(self, kind, count, project):
        if self.used(kind, project) + count > self.quotas_of(project).get(kind, 10**6):
            raise CloudError(409, "OverQuota", f"Quota exceeded for resources: ['{kind}'].")

    def _add_all(self, kind, items):
        """A bulk request creates all of them or none."""
        self._require_quota(kind, len(items), items[0].get("project_id") if items else None)
        made = []
        try:
            for fields in items:
                made.append(self.add(kind, **fields))
        except CloudError:
            for resource in made:
                self.delete(kind, resource)
            raise
        return made

    def _check_statefulness(self, fields):
        groups = (
            self.store["security_group"][group_id] for group_id in fields.get("security_groups", ())
        )
        if len({group["stateful"] for group in groups}) > 1:
            raise CloudError(409, "SecurityGroupConflict", "both stateful and stateless")

    def _check_references(self, fields):
        groups = [fields.get("security_group_id"), fields.get("remote_group_id")]
        for group_id in filter(None, (*groups, *fields.get("security_groups", ()))):
            self._require("security_group", group_id)
        self._check_statefulness(fields)
        if fields.get("qos_policy_id"):
            self._require("policy", fields["qos_policy_id"])
        if fields.get("remote_address_group_id"):
            self._require("address_group", fields["remote_address_group_id"])
        if "ethertype" in fields:
            rules = self.store["security_group"][groups[0]]["security_group_rules"]
            if any(all(rule.get(name) == fields.get(name) for name in _RULE) for rule in rules):
                raise CloudError(409, "SecurityGroupRuleExists", "it is there")

    def _defaults(self, kind, serial):
        if kind == "port":
            return {
                "network_id": self.network["id"],
                "mac_address": f"fa:16:3e:00:{serial // 256:02x}:{serial % 256:02x}",
                "status": "DOWN",
                "admin_state_up": True,
                "device_owner": "",
                "device_id": "",
                "security_groups": [],
                "binding:vif_type": "ovs",
                "binding:vif_details": dict(self.details),
            }
        return {
            "network": {"router:external": False, "mtu": 1500},
            "floatingip": {"floating_ip_address": f"203.0.113.{serial % 256}", "port_id": None},
            "trunk": {"sub_ports": []},
            "subnet": {"host_routes": [], "ip_version": 4},
            "security_group": {"security_group_rules": [], "stateful": self.is_stateful},
            "security_group_rule": {"protocol": None},
        }.get(kind, {})

    def _lay_out(self, subnet):
        if pool := self.store["subnetpool"].get(subnet.get("subnetpool_id")):
            taken = [ip_network(other["cidr"]) for other in self.all("subnet")]
            length = pool["default_prefixlen"]
            parts = (
                p
                for prefix in pool["prefixes"]
                for p in ip_network(prefix).subnets(new_prefix=length)
            )
            if (free := next((part for part in parts if part not in taken), None)) is None:
                raise CloudError(500, "SubnetAllocationError", "no space")
            subnet["cidr"] = str(free)
        cidr = ip_network(subnet.setdefault("cidr", "10.0.0.0/16"))
        subnet["ip_version"] = cidr.version
        subnet.setdefault("gateway_ip", str(cidr[1]))
        subnet.setdefault("allocation_pools", [{"start": str(cidr[2]), "end": str(cidr[-2])}])

    def _addresses(self, network_id, asked, own=None):
        others = (other for other in self.ports if other is not own)
        taken = {entry["ip_address"] for port in others for entry in port["fixed_ips"]}

        def subnet_for(fixed):
            if "subnet_id" in fixed:
                return self._require("subnet", fixed["subnet_id"])
            for subnet in self.all("subnet", network_id=network_id):
                if ip_address(fixed["ip_address"]) in ip_network(subnet["cidr"]):
                    return subnet
            raise CloudError(400, "InvalidIpForNetwork", "no subnet has it")

        def allocate(subnets, address=None):
            if address in taken:
                raise CloudError(409, "IpAddressAlreadyAllocated", "taken")
            for subnet in subnets:
                first, last = (
                    int(ip_address(end)) for end in subnet["allocation_pools"][0].values()
                )
                pool = (str(ip_address(number)) for number in range(first, last + 1))
                if free := address or next(
                    (candidate for candidate in pool if candidate not in taken), None
                ):
                    taken.add(free)
                    return {"subnet_id": subnet["id"], "ip_address": free}
            raise CloudError(409, "IpAddressGenerationFailure", "full")

        if asked:
            return [allocate([subnet_for(entry)], entry.get("ip_address")) for entry in asked]
        families = (
            self.all("subnet", network_id=network_id, ip_version=version) for version in (4, 6)
        )
        return [allocate(subnets) for subnets in families if subnets]

    def _require(self, kind, resource_id):
        if resource_id not in self.store[kind]:
            raise CloudError(
                404, f"{kind.title().replace('_', '')}NotFound", f"no {kind} {resource_id}"
            )
        return self.store[kind][resource_id]

    def neutron(self, method, path, body=None, login=PROJECT, **query):
        self.before_request(method, path)
        self.requests.append((method, path))
        if self.is_member and "binding:host_id" in (body or {}).get("port", ()):
            raise CloudError(403, "PolicyNotAuthorized", "forbidden")
        self.raise_revisions()
        answer = clone(self._answer(method, path, body, query, login))
        for port in (*answer.get("ports", ()), answer.get("port", {})) if self.is_member else ():
            for key in [field for field in port if field.startswith("binding:")]:
                del port[key]
        self.hide_tags(answer, login)
        self.after_request(method, path)
        return answer

    def _answer(self, method, path, body, query, login):
        collection, *rest = path.split("/")
        if collection in ("qos", "policies"):
            return self.answer_qos(method, rest[collection == "qos" :], body, query)
        if collection == "log":
            return self.answer_logs(method, rest[1:], body, query, login)
        kind = collection.replace("-", "_").replace("policies", "policy").removesuffix("s")
        if kind == "quota" and rest[-1] != "details":
            return {"quota": dict(self.quotas_of(login))}
        if kind == "quota":
            unlimited = dict.fromkeys(("port", "subnet", "network"), -1)
            limits = (unlimited | self.quotas_of(login)).items()
            counts = {k: {"used": self.used(k, login), "limit": n} for k, n in limits}
            return {"quota": counts}
        if kind == "extension":
            return {"extensions": [{"alias": alias} for alias in self.extensions]}
        if not rest and f"{kind}s" in (body or {}):
            return {f"{kind}s": self._add_all(kind, body[f"{kind}s"])}
        if not rest:
            if not body:
                return self._page(kind, query, login)
            self.require_rights(method, kind, rest, {"project_id": PROJECT} | body[kind], login)
            return {kind: self.add(kind, **self._with_binding(body[kind]))}
        resource = self._require(kind, rest[0])
        self.require_rights(method, kind, rest, resource, login)
        if rest[1:-1] == ["tags"]:
            self._change_tag(method, resource, rest[-1])
        elif method == "DELETE":
            self.delete(kind, resource)
        elif rest[-1].endswith("_subports"):
            getattr(self, rest[-1])(resource, **body)
            return resource
        elif rest[-1].endswith(("_router_interface", "_addresses")):
            getattr(self, rest[-1])(resource["id"], **body)
        else:
            if kind == "floatingip" and (port_id := (body or {}).get(kind, {}).get("port_id")):
                self._require("port", port_id)
                if any(other is not resource for other in self.all(kind, port_id=port_id)):
                    raise CloudError(409, "FloatingIPPortAlreadyAssociated", "it has one")
            fields = dict(body.get(kind, body) if body else {})
            self._check_references(fields)
            self._give_gateway_address(fields)
            self.require_own_groups(resource["project_id"], fields)
            is_flipped = "stateful" in fields and fields["stateful"] != resource["stateful"]
            if is_flipped and any(resource["id"] in port["security_groups"] for port in self.ports):
                raise CloudError(409, "SecurityGroupInUse", "in use")
            if asked := fields.get("fixed_ips"):
                fields["fixed_ips"] = self._addresses(resource["network_id"], asked, resource)
            resource.update(self._with_binding(fields))
        return {kind: resource}

    def _change_tag(self, method, resource, tag):
        if method == "DELETE" and tag not in resource["tags"]:
            raise CloudError(404, "TagNotFound", f"no tag {tag}")
        tags = {*resource["tags"], tag} if method == "PUT" else {*resource["tags"]} - {tag}
        resource["tags"] = sorted(tags)

    def _with_binding(self, fields):
        if self.live_hosts is None or not fields.get("binding:host_id"):
            return fields
        is_live = fields["binding:host_id"] in self.live_hosts
        return fields | {"binding:vif_type": "ovs" if is_live else "binding_failed"}

    def add_addresses(self, group_id, addresses):
        present = self.store["address_group"][group_id]["addresses"]
        if set(addresses) & set(present):
            raise CloudError(400, "AddressesAlreadyExist", "they are there")
        present += addresses

    def remove_addresses(self, group_id, addresses):
        group = self.store["address_group"][group_id]
        if set(addresses) - set(group["addresses"]):
            raise CloudError(404, "AddressesNotFound", "they are not there")
        group["addresses"] = [address for address in group["addresses"] if address not in addresses]

    def delete(self, kind, resource):
        if self.trunk_of(resource["id"]):
            raise CloudError(409, "PortInUseAsSubPort", "it is on a trunk")
        is_busy = kind == "network" and self.all("port", network_id=resource["id"])
        is_busy = is_busy or any(resource["id"] in port["security_groups"] for port in self.ports)
        is_busy = is_busy or self.all("security_group_rule", remote_address_group_id=resource["id"])
        is_busy = is_busy or (kind == "router" and self.all("port", device_id=resource["id"]))
        if is_busy or resource.get("device_owner") == INTERFACE:
            raise CloudError(409, "InUse", "in use")
        for subnet in self.all("subnet", network_id=resource["id"]):
            del self.store["subnet"][subnet["id"]]
        if kind == "security_group_rule":
            self.store["security_group"][resource["security_group_id"]][f"{kind}s"].remove(resource)
        for field in ("security_group_id", "remote_group_id"):
            for rule in self.all("security_group_rule", **{field: resource["id"]}):
                self.delete("security_group_rule", rule)
        for floating in self.all("floatingip", port_id=resource["id"]):
            floating["port_id"] = None
        self.delete_logs_of(resource["id"])
        del self.store[kind][resource["id"]]

    def _page(self, kind, query, login=PROJECT):
        found = (each for each in self.all(kind) if self.is_visible(kind, each, login, query))
        found = sorted(found, key=lambda resource: resource["created_at"])
        for key in set(_FILTERS).intersection(query):
            allowed = query[key] if isinstance(query[key], list) else [query[key]]
            found = [resource for resource in found if resource.get(key) in allowed]
        if tag := query.get("not-tags"):
            found = [resource for resource in found if tag not in resource["tags"]]
        if tags := query.get("not-tags-any"):
            found = [each for each in found if {*each["tags"]}.isdisjoint(tags.split(","))]
        if tag := query.get("tags"):
            found = [resource for resource in found if tag in resource["tags"]]
        if group_ids := query.get("security_groups"):
            asked = {group_ids} if isinstance(group_ids, str) else {*group_ids}
            found = [port for port in found if asked.intersection(port["security_groups"])]
        if isinstance(asked := query.get("fixed_ips"), list):
            found = [
                port
                for port in found
                if any(f"subnet_id={fixed['subnet_id']}" in asked for fixed in port["fixed_ips"])
            ]
        if tags := query.get("tags-any"):
            found = [resource for resource in found if {*resource["tags"]} & {*tags.split(",")}]
        found = [resource for resource in found if resource["created_at"] > query.get("marker", "")]
        last = found[self.page - 1 : self.page]
        link = [
            {"rel": "next", "href": f"//x?marker={resource['created_at']}"} for resource in last
        ]
        return {plural(kind): found[: self.page], f"{plural(kind)}_links": link}
