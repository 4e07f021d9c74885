import itertools
import uuid

from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.copies import clone
from tests.fakes.l7 import FakeL7
from tests.fakes.projects import PROJECT


class FakeOctavia(FakeL7):
    """A change takes two seconds. Like OVN's provider, it says ACTIVE after the first of them."""

    def __init__(self, neutron, clock):
        self._neutron, self._clock = neutron, clock
        self.store = {"loadbalancers": {}, "listeners": {}, "pools": {}, "l7policies": {}}
        self.requests = []
        self.overlaps = []  # Changes that came while another was unfinished.
        self.frozen = set()  # Names of load balancers whose work does not go on.
        self.providers = ["ovn", "amphora"]
        self.quotas = {"load_balancer": -1, "pool": -1}
        self.leaks_ports = False
        self.before_request = self.after_request = lambda method, path: None
        self.after_vip_port = lambda: None
        self._work = {}
        self._serial = itertools.count()

    @property
    def client(self):
        return Octavia(self, "ours")

    @property
    def load_balancers(self):
        self._advance()
        return list(self.store["loadbalancers"].values())

    def count_at_work(self):
        self._advance()
        return len(self._work)

    def named(self, name):
        (only,) = (
            load_balancer for load_balancer in self.load_balancers if load_balancer["name"] == name
        )
        return only

    def parts(self, kind, load_balancer):
        mine = [{"id": load_balancer["id"]}]
        return [part for part in self.store[kind].values() if part["loadbalancers"] == mine]

    def traffic(self):
        """Where packets go: the members for each VIP, protocol and port."""
        return {
            (vip, listener["protocol"], listener["protocol_port"]): {
                (member["address"], member["protocol_port"])
                for member in _in_force(self.store["pools"].get(listener["default_pool_id"]))
                if (":" in member["address"]) == (":" in vip)
            }
            for load_balancer in self.load_balancers
            for vip in _vips(load_balancer)
            for listener in self.parts("listeners", load_balancer)
        }

    def touch(self, load_balancer, status="ACTIVE"):
        load_balancer.update(provisioning_status=status, updated_at=str(next(self._serial)))

    def lose_member(self, address):
        """As OVN's provider may: the member is ACTIVE, and gets no packet until the next batch."""
        for pool in self.store["pools"].values():
            for member in pool["members"]:
                if member["address"] == address:
                    member["is_lost"] = True

    def octavia(self, method, path, body=None, login=PROJECT, **query):
        self.before_request(method, path)
        self._advance()
        self.requests.append((method, path))
        self._require_own(path, body, login)
        answer = clone(self._answer(method, path, clone(body)))
        self.after_request(method, path)
        return answer

    def _require_own(self, path, body, login):
        kind, _, rest = path.partition("/")
        found = self.store.get(kind, {}).get(rest.partition("/")[0])
        if found and kind in ("pools", "listeners"):
            found = self.store["loadbalancers"].get(found["loadbalancers"][0]["id"])
        project = (found or (body or {}).get("loadbalancer", {})).get("project_id", login)
        if project != login and {project, login} & self._neutron.tenants.keys():
            raise CloudError(403, "", "another project's", "Octavia")

    def _advance(self):
        for key, (began, finish) in list(self._work.items()):
            load_balancer = self.store["loadbalancers"].get(key)
            if load_balancer is None or load_balancer["provisioning_status"] == "ERROR":
                del self._work[key]
            elif load_balancer["name"] in self.frozen:
                continue
            elif self._clock() >= began + 2:
                del self._work[key]
                self.touch(load_balancer)
                finish()
            elif (
                self._clock() >= began + 1
                and load_balancer["provisioning_status"] != "PENDING_DELETE"
            ):
                load_balancer["provisioning_status"] = "ACTIVE"

    def _answer(self, method, path, body):
        """It ignores every filter."""
        kind, *rest = path.split("/")
        if kind == "l7policies":
            return self.answer_l7(method, rest, body)
        if method == "POST":
            (fields,) = body.values()
            return getattr(self, f"_post_{kind}")(fields)
        if kind == "quotas":
            return {"quota": self.quotas}
        if kind == "providers":
            return {kind: [{"name": provider} for provider in self.providers]}
        if not rest:
            return {kind: list(self.store[kind].values())}
        found = self._require(kind, rest[0])
        if method == "GET":
            return {"members": found["members"]} if rest[1:] else {kind[:-1]: found}
        if kind == "loadbalancers" and method == "DELETE":
            self._begin(found, lambda: self.remove(found), "PENDING_DELETE")
            return {}
        load_balancer = self._require("loadbalancers", found.get("loadbalancers", [found])[0]["id"])
        if rest[2:] and all(member["id"] != rest[2] for member in found["members"]):
            raise CloudError(404, "", "not found", "Octavia")
        if rest[2:] and method == "PUT":
            member = next(member for member in found["members"] if member["id"] == rest[2])
            self._begin(load_balancer, lambda: member.update(body["member"]))
        elif rest[2:]:
            others = [member for member in found["members"] if member["id"] != rest[2]]
            self._begin(load_balancer, lambda: found.update(members=others))
        elif method == "DELETE":
            self._begin(load_balancer, lambda: self._remove_part(kind, found))
        elif rest[1:]:
            self._begin_batch(load_balancer, found, body["members"])
        else:
            self._begin(load_balancer, lambda: found.update(body[kind[:-1]]))
        return {}

    def _begin_batch(self, load_balancer, pool, asked):
        """New members show at once, and are pending. So are those of an unchanged batch."""

        def finish():
            activate()
            pool["members"] = members
            for member in members:
                member.pop("is_lost", None)

        self._begin(load_balancer, finish)
        if not asked and pool["members"] and all("is_lost" in member for member in pool["members"]):
            del self._work[
                load_balancer["id"]
            ]  # The provider sees nothing to do, and never reports.
        old = {(member["address"], member["protocol_port"]): member for member in pool["members"]}
        for entry in asked:
            kept = old.get((entry["address"], entry["protocol_port"]), entry)
            assert kept.get("subnet_id") in (None, entry.get("subnet_id")), "OVN would leak it"
        members = [
            old.get((entry["address"], entry["protocol_port"]))
            or {**entry, "id": str(uuid.uuid4())}
            for entry in asked
        ]
        new = [member for member in members if member not in pool["members"]]
        pending = members if members == pool["members"] else new
        pool["members"], activate = [*pool["members"], *new], _activating(pending)
        for changed in pending if not new else ():
            changed["provisioning_status"] = "PENDING_UPDATE"

    def _require(self, kind, key):
        if key not in self.store.get(kind, ()):
            raise CloudError(404, "", "not found", "Octavia")
        return self.store[kind][key]

    def _begin(self, load_balancer, finish, status="PENDING_UPDATE"):
        if load_balancer["provisioning_status"] not in (
            "ACTIVE",
            "ERROR" * (status == "PENDING_DELETE"),
        ):
            raise CloudError(409, "", "immutable", "Octavia")
        if load_balancer["id"] in self._work and load_balancer["provisioning_status"] != "ERROR":
            self.overlaps.append(load_balancer["name"])
            self._work.pop(load_balancer["id"])[1]()
        self.touch(load_balancer, status)
        self._work[load_balancer["id"]] = self._clock(), finish

    def _post_loadbalancers(self, fields):
        key, ports = str(uuid.uuid4()), []
        asked = [{"subnet_id": fields["vip_subnet_id"], "ip_address": fields.get("vip_address")}]
        for prefix, vip in zip(
            ("", "additional-1-"), asked + fields.get("additional_vips", []), strict=False
        ):
            network = self._neutron.store["subnet"][vip["subnet_id"]]["network_id"]
            try:
                name = f"ovn-lb-vip-{prefix}{key}"
                where = {"network_id": network, "project_id": fields.get("project_id", PROJECT)}
                ports.append(self._neutron.add("port", name=name, fixed_ips=[vip], **where))
            except CloudError:
                raise Outage("OctaviaUnavailable", "500: the address is taken") from None
        self.after_vip_port()
        listeners, shared = fields.pop("listeners"), fields.pop("pools", [])
        load_balancer = {**fields, "id": key, "vip_port_id": ports[0]["id"]}
        load_balancer["vip_address"] = ports[0]["fixed_ips"][0]["ip_address"]
        load_balancer["created_at"] = f"{next(self._serial):09}"
        self.store["loadbalancers"][key] = load_balancer
        made, pool_ids = [], {None: None}
        own = (
            listener["default_pool"]
            for listener in listeners
            if "members" in listener.get("default_pool", ())
        )
        for pool_fields in (*shared, *own):
            pool = self._part("pools", load_balancer, pool_fields)
            pool["members"] = [{**member, "id": str(uuid.uuid4())} for member in pool["members"]]
            made += [pool, *pool["members"]]
            pool_ids[pool["name"]] = pool["id"]
        for listener in listeners:
            default = pool_ids[listener.pop("default_pool", {}).get("name")]
            links = {"default_pool_id": default, "l7policies": []}
            made.append(self._part("listeners", load_balancer, listener | links))
            for policy in listener.get("l7policies", ()):
                target = pool_ids[policy.pop("redirect_pool", {}).get("name")]
                self._add_policy(made[-1], {**policy, "redirect_pool_id": target})
        self.touch(load_balancer)
        self._begin(load_balancer, _activating(made), "PENDING_CREATE")
        return {"loadbalancer": load_balancer}

    def _post_listeners(self, fields):
        load_balancer, made = self._require("loadbalancers", fields["loadbalancer_id"]), []
        self._begin(load_balancer, lambda: _activating(made)())
        made.append(
            self._part(
                "listeners", load_balancer, {**fields, "default_pool_id": None, "l7policies": []}
            )
        )
        _activating(made)
        return {}

    def _post_pools(self, fields):
        listener, made = {"loadbalancers": [{"id": fields.get("loadbalancer_id")}]}, []
        if "listener_id" in fields:
            listener = self._require("listeners", fields["listener_id"])
        load_balancer = self._require("loadbalancers", listener["loadbalancers"][0]["id"])
        self._begin(load_balancer, lambda: _activating(made)())
        made.append(self._part("pools", load_balancer, {**fields, "members": []}))
        listener["default_pool_id"] = made[0]["id"]
        _activating(made)
        return {}

    def _part(self, kind, load_balancer, fields):
        part = {**fields, "id": str(uuid.uuid4()), "loadbalancers": [{"id": load_balancer["id"]}]}
        self.store[kind][part["id"]] = part
        return part

    def _remove_part(self, kind, part):
        """A listener goes on naming its deleted pool, as one read a moment earlier does."""
        self.store[kind].pop(part["id"], None)
        for policy in part.get("l7policies", ()):
            self.store["l7policies"].pop(policy["id"], None)

    def remove(self, load_balancer):
        for kind in ("listeners", "pools"):
            for part in self.parts(kind, load_balancer):
                self._remove_part(kind, part)
        del self.store["loadbalancers"][load_balancer["id"]]
        for port in self._neutron.ports:
            if port["name"].endswith(load_balancer["id"]) and not self.leaks_ports:
                self._neutron.delete("port", port)


def _activating(parts):
    """They are pending until what it returns is called."""
    for part in parts:
        part["provisioning_status"] = "PENDING_CREATE"
    return lambda: [part.update(provisioning_status="ACTIVE") for part in parts]


def _in_force(pool):
    """Not those that a batch is still adding."""
    members = [member for member in pool["members"] if "is_lost" not in member] if pool else ()
    is_new = pool and pool["provisioning_status"] == "PENDING_CREATE"
    return [
        member for member in members if is_new or member["provisioning_status"] != "PENDING_CREATE"
    ]


def _vips(load_balancer):
    return [
        load_balancer["vip_address"],
        *(vip["ip_address"] for vip in load_balancer.get("additional_vips", ())),
    ]
