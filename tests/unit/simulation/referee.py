"""The rules of docs/design.md that hold at every moment, judged from the APIs' contents alone."""

import contextlib
import json
from collections import Counter

from tests.unit.handlers.pod.annotations.world import KEEP
from tests.unit.simulation import granted, settled
from tests.unit.simulation.kubelets import has_ended
from tests.unit.simulation.ownership import addresses_of, not_ours, ours


class Breach(BaseException):
    """No handler can catch it."""


class Referee:
    def __init__(self, world):
        self._world = world
        self._others = None  # Until the lasting pods run.
        self.is_guarding = True  # Whether the server still has its policy.
        self.writes = 0
        self.spoiled = set()  # Addresses whose port a vandal has deleted.
        self._kept = {}  # By a replica's name and StatefulSet, its last sandbox.

    def begin(self):
        self._others = not_ours(self._world)

    @contextlib.contextmanager
    def watching(self, api, method, path):
        if method in ("GET", "WATCH") or "/leases" in path or "/events" in path:
            yield
            return
        self.writes += 1
        if (method, path.split("/")[0]) == ("DELETE", "ports"):
            self._check_deletion(self._world.cloud.store["port"].get(path.split("/")[1]))
        hosts = self._hosts_of_live_replicas()
        yield
        if api != "kube":
            self._check_moves(hosts)
            self.check_traffic()

    def check_leaders(self):
        if sum(each.lease.allows_writing for each in self._world.processes) > 1:
            raise Breach("two controllers may write")

    def check_start(self, pod, sandbox):
        if KEEP in pod["annotations"] and not self._world.is_overlapping:
            replica = pod["name"], pod["ownerReferences"][0]["uid"]
            last = self._kept.get(replica, sandbox)
            self._kept[replica] = sandbox
            is_same = (last.mac, last.addresses) == (sandbox.mac, sandbox.addresses)
            if not (is_same or self.spoiled.intersection(last.addresses)):
                raise Breach(f"{pod['name']} has had {last}, and now has {sandbox}")

    def check_traffic(self):
        """Only a sweep can mend a write that has overtaken another."""
        if self._others and not self._world.is_overlapping:
            for flaw in self._traffic_flaws(is_at_rest=False):
                raise Breach(flaw)

    def flaws(self):
        """Of a cluster that has had time to settle."""
        looks = *settled.LOOKS, *(granted.LOOKS if self._world.has_wishes else ())
        for look in (*looks, lambda world: self._traffic_flaws(is_at_rest=True)):
            if found := list(look(self._world)):
                return found
        self._check_history()
        return []

    def _hosts_of_live_replicas(self):
        ports = (each for each in self._world.cloud.ports if each["name"].startswith("default/db-"))
        return {e["id"]: e.get("binding:host_id") for e in ports if e["admin_state_up"]}

    def _check_moves(self, before):
        for port, host in self._hosts_of_live_replicas().items():
            if host and (before.get(port) or host) != host and not self._world.is_overlapping:
                raise Breach(f"the port {port} has moved while it was enabled")

    def _check_deletion(self, port):
        world = self._world
        if port is None or world.is_overlapping:
            return
        if any(each.port == port["id"] for each in world.kubelets.sandboxes.values()):
            raise Breach(f"{port['name']} has lost the port that it runs on")
        if "purpose=pod" in port["description"]:
            rules = (e for g in ours(world, "security_group") for e in g["security_group_rules"])
            named = {each.get("remote_ip_prefix") for each in rules}
            named.update(e for each in ours(world, "address_group") for e in each["addresses"])
            named.update(f"{e}/32" for each in world.octavia.traffic().values() for e, _ in each)
            for address in set(addresses_of(port)) - self.spoiled:
                if f"{address}/32" in named:
                    raise Breach(f"{address} is given away while a pool or a rule has it")

    def _check_history(self):
        if self._others and not_ours(self._world) != self._others:
            raise Breach("what is not ours has changed, or something new bears no mark")
        given = set()
        for metadata in (body["metadata"] for _, _, body in self._world.kube.history):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                signed = json.loads(metadata["annotations"]["k8s-neutron.io/vif"])
                holder = metadata["name"] if KEEP in metadata["annotations"] else signed["pod"]
                given.add((signed["interfaces"][0]["port"], holder))
        for port, count in Counter(port for port, _ in given).items():
            if count > 1:
                raise Breach(f"the port {port} has been given to {count} pods")

    def _traffic_flaws(self, is_at_rest):
        """Until it is at rest, only the lasting friend is owed a way to the lasting server."""
        world, running = self._world, self._running()
        senders = {
            (sandbox.addresses[0], "TCP", 80): pod
            for pod, sandbox in running
            if is_at_rest or sandbox.addresses[0] not in self.spoiled
        }
        for pod, sandbox in running:
            port = world.cloud.store["port"].get(sandbox.port)
            if port and (pod["namespace"], pod["labels"]["role"]) == ("default", "server"):
                passing = world.passing(port, "ingress", tuple(senders))
                for packet, sender in senders.items():
                    role, names = sender["labels"]["role"], (sender["name"], pod["name"])
                    is_owed = role == "friend" and (is_at_rest or names == ("friend", "server"))
                    if role == "stranger" and packet in passing and self.is_guarding:
                        yield "the stranger {} gets into {}".format(*names)
                    if is_owed and packet not in passing:
                        yield "the friend {} is cut off from {}".format(*names)
        server = world.kube.pod("server")["status"]["podIPs"][0]["ip"]
        if server not in (world.members("10.96.0.20") or ()):
            yield "the server has left its Service"

    def _running(self):
        """Each pod's metadata, with its sandbox."""
        sandboxes = self._world.kubelets.sandboxes
        pods = (each["metadata"] for each in self._world.objects("pods") if not has_ended(each))
        return [(each, sandboxes[each["uid"]]) for each in pods if each["uid"] in sandboxes]
