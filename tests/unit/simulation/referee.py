"""The rules of docs/design.md, judged from the APIs' contents alone."""

import contextlib
import json
from collections import Counter

from k8s_neutron.kube.cluster import CONFIG_MAPS
from tests.unit.fakes.copies import clone
from tests.unit.fakes.kube import CLUSTER
from tests.unit.fakes.neutron import PROJECT
from tests.unit.simulation.kubelets import has_ended

_OURS = f"k8s-neutron/1 cluster={CLUSTER} "


class Breach(BaseException):
    """No handler can catch it."""


class Referee:
    def __init__(self, world):
        self._world = world
        self._has_begun = False
        self.writes = 0
        self.spoiled = set()  # Addresses whose port a vandal has deleted.

    def begin(self):
        self._world.add_neighbours()
        self._others, self._has_begun = self._not_ours(), True

    @contextlib.contextmanager
    def watching(self, api, method, path):
        if method in ("GET", "WATCH") or "/leases" in path or "/events" in path:
            yield
            return
        self.writes += 1
        if (method, path.split("/")[0]) == ("DELETE", "ports"):
            self._check_deletion(self._world.cloud.store["port"].get(path.split("/")[1]))
        yield
        if api != "kube":
            self.check_traffic()

    def check_leaders(self):
        if sum(each.lease.allows_writing for each in self._world.processes) > 1:
            raise Breach("two controllers may write")

    def check_traffic(self):
        """Only a sweep can mend a write that has overtaken another."""
        if self._has_begun and not self._world.is_overlapping:
            for flaw in self._traffic_flaws(is_at_rest=False):
                raise Breach(flaw)

    def flaws(self):
        """Of a cluster that has had time to settle."""
        looks = self._pods, self._busy, self._services, self._leaks, self._warm, self._routes
        for look in (*looks, lambda: self._traffic_flaws(is_at_rest=True), self._history):
            if found := list(look()):
                return found
        return []

    def _check_deletion(self, port):
        world = self._world
        if port is None or world.is_overlapping:
            return
        if any(each.port == port["id"] for each in world.kubelets.sandboxes.values()):
            raise Breach(f"{port['name']} has lost the port that it runs on")
        if "purpose=pod" in port["description"]:
            sets = (each["addresses"] for each in self._ours("address_group"))
            rules = (e for g in self._ours("security_group") for e in g["security_group_rules"])
            named = {
                *(e for each in sets for e in each),
                *(e.get("remote_ip_prefix") for e in rules),
            }
            members = {e for each in world.octavia.traffic().values() for e, _ in each}
            for address in set(_addresses(port)) - self.spoiled:
                if address in members or f"{address}/32" in named:
                    raise Breach(f"{address} is given away while a pool or a rule has it")

    def _traffic_flaws(self, is_at_rest):
        world, running = self._world, self._running()
        senders = {
            (sandbox.addresses[0], "TCP", 80): pod["metadata"]["labels"]["role"]
            for pod, sandbox in running
            if is_at_rest or sandbox.addresses[0] not in self.spoiled
        }
        for pod, sandbox in running:
            metadata, port = pod["metadata"], world.cloud.store["port"].get(sandbox.port)
            if (metadata["namespace"], metadata["labels"]["role"]) != (
                "default",
                "server",
            ) or not port:
                continue
            passing = world.passing(port, "ingress", tuple(senders))
            for packet, role in senders.items():
                is_owed = role == "friend" and (is_at_rest or packet[0] == self._address("friend"))
                if role == "stranger" and packet in passing:
                    yield f"the stranger at {packet[0]} gets into {metadata['name']}"
                if (
                    is_owed
                    and packet not in passing
                    and (is_at_rest or metadata["name"] == "server")
                ):
                    yield f"the friend at {packet[0]} is cut off from {metadata['name']}"
        if self._address("server") not in (world.members("10.96.0.20") or ()):
            yield "the server has left its Service"

    def _busy(self):
        leaders = [each.controller for each in self._world.processes if each.lease.allows_writing]
        if not any(leaders):
            yield "nobody leads"
        for name, queue in leaders[0].queues.items() if any(leaders) else ():
            if name in leaders[0].reconcilers and queue.unfinished:
                yield f"the queue {name} has {list(queue._due)}"

    def _pods(self):
        world, ports = self._world, self._by_owner("port")
        for pod in (each for each in world.objects("pods") if not has_ended(each)):
            metadata = pod["metadata"]
            sandbox, its = (
                world.kubelets.sandboxes.get(metadata["uid"]),
                ports.get(metadata["uid"], ()),
            )
            found = [(each["id"], sorted(_addresses(each))) for each in its]
            if not pod["status"] or found != [(sandbox.port, sorted(sandbox.addresses))]:
                yield f"the pod {metadata['name']} runs on {sandbox}, and has {found}"
        for node in world.objects("nodes"):
            if [each["admin_state_up"] for each in ports.get(node["metadata"]["uid"], ())] != [
                True
            ]:
                yield f"the node {node['metadata']['name']} has no single, enabled port"

    def _services(self):
        world, expected = self._world, {}
        balancers, floating = self._by_owner("loadbalancer"), self._by_owner("floatingip")
        for service in world.objects("services"):
            metadata, spec = service["metadata"], service["spec"]
            endpoints = world.find("endpointslices", metadata["name"])["endpoints"]
            members = {(each["addresses"][0], 8080) for each in endpoints}
            expected[spec["clusterIPs"][0], "TCP", 80] = members
            its = balancers.get(metadata["uid"], ())
            if len(its) != 1 or its[0]["vip_port_id"] not in world.cloud.store["port"]:
                yield f"{metadata['name']} has no single, whole load balancer"
                continue
            pools = world.octavia.parts("pools", its[0])
            parts = [*its, *world.octavia.parts("listeners", its[0]), *pools]
            parts += [member for each in pools for member in each["members"]]
            if any(
                e.get("admin_state_up") is False or e["provisioning_status"] != "ACTIVE"
                for e in parts
            ):
                yield f"a part of {metadata['name']} is off"
            shown = service.get("status", {}).get("loadBalancer", {}).get("ingress", ())
            owed = [(each["ip"], its[0]["vip_port_id"]) for each in shown]
            has = [
                (e["floating_ip_address"], e["port_id"]) for e in floating.get(metadata["uid"], ())
            ]
            if owed != has or len(has) != (spec["type"] == "LoadBalancer"):
                yield f"{metadata['name']} shows {owed}, and has {has}"
        if expected != world.octavia.traffic():
            yield f"Services lead to {world.octavia.traffic()}, and not to {expected}"

    def _leaks(self):
        world = self._world
        kinds = ("pods", "services", "nodes", "namespaces")
        objects = (each for kind in kinds for each in world.objects(kind))
        alive = {
            e["metadata"]["uid"]
            for e in objects
            if "labels" not in e["metadata"] or not has_ended(e)
        }
        for kind in (
            "port",
            "network",
            "floatingip",
            "security_group",
            "address_group",
            "loadbalancer",
        ):
            for owner, resources in self._by_owner(kind).items():
                if owner.startswith(("group/", "set/")):
                    users = (*world.cloud.ports, *world.cloud.all("security_group_rule"))
                    is_used = any(
                        resources[0]["id"]
                        in (e.get("remote_address_group_id"), *e.get("security_groups", ()))
                        for e in users
                    )
                    is_needed = is_used or bool(world.objects("networkpolicies"))
                else:
                    is_needed = owner in ("", "spare-0") or owner.partition("/")[0] in alive
                if not is_needed or (
                    len(resources) > 1
                    and owner
                    and "purpose=warm" not in resources[0]["description"]
                ):
                    yield f"leaked: {len(resources)} {kind} {resources[0]['description']}"
        for port in world.vip_ports():
            if port["name"][-36:] not in world.octavia.store["loadbalancers"]:
                yield f"leaked: {port['name']}"
        if self._has_begun and self._not_ours() != self._others:
            yield "what is not ours has changed, or something bears no mark"

    def _warm(self):
        maps = (e for path, e in self._world.kube.objects.items() if path.startswith(CONFIG_MAPS))
        offered = {key[8:] for e in maps for key in e.get("data", ()) if key.startswith("warm.v1.")}
        warm = [each for each in self._ours("port") if "purpose=warm" in each["description"]]
        if offered != {each["id"] for each in warm if each["admin_state_up"]} or len(warm) != len(
            offered
        ):
            yield f"{offered} are on offer, but {[each['id'] for each in warm]} are warm"

    def _routes(self):
        world = self._world
        ports = [each for each in self._ours("port") if "router-port" in each["description"]]
        for port in ports:
            if port["id"] not in world.cloud.attached or not port["admin_state_up"]:
                yield f"the router's port {port['id']} does not serve"
        for network in self._ours("network"):
            subnets = world.cloud.all("subnet", network_id=network["id"])
            gateways = {each["gateway_ip"] for each in subnets}
            if not gateways or not gateways <= world.routed_addresses():
                yield f"{network['name']} is not routed"

    def _history(self):
        given = set()
        for _, _, body in self._world.kube.history:
            if text := body["metadata"].get("annotations", {}).get("k8s-neutron.io/vif"):
                with contextlib.suppress(ValueError, LookupError, TypeError):
                    if json.loads(text)["pod"] == body["metadata"]["uid"]:
                        given.add(
                            (json.loads(text)["interfaces"][0]["port"], body["metadata"]["uid"])
                        )
        for port, count in Counter(port for port, _ in given).items():
            if count > 1:
                raise Breach(f"the port {port} has been given to {count} pods")
        return ()

    def _running(self):
        sandboxes = self._world.kubelets.sandboxes
        pods = (each for each in self._world.objects("pods") if not has_ended(each))
        return [
            (e, sandboxes[e["metadata"]["uid"]]) for e in pods if e["metadata"]["uid"] in sandboxes
        ]

    def _address(self, name):
        return self._world.kube.pod(name)["status"]["podIPs"][0]["ip"]

    def _all(self, kind):
        world = self._world
        return world.octavia.balancers if kind == "loadbalancer" else world.cloud.all(kind)

    def _ours(self, kind):
        return list(filter(_is_ours, self._all(kind)))

    def _by_owner(self, kind):
        found = {}
        for each in self._ours(kind):
            found.setdefault(each["description"].partition(" owner=")[2], []).append(each)
        return found

    def _not_ours(self):
        """Rules and VIP ports belong to their parent."""
        kinds = sorted(self._world.cloud.store.keys() - {"security_group_rule"})
        found = (each for kind in kinds for each in self._all(kind) if not _is_ours(each))
        return clone([each for each in found if "-lb-" not in each["name"]])


def _is_ours(resource):
    return resource["project_id"] == PROJECT and resource["description"].startswith(_OURS)


def _addresses(port):
    return [each["ip_address"] for each in port["fixed_ips"]]
