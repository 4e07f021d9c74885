"""The rules of docs/design.md that hold at every moment, judged from the APIs' contents alone."""

import contextlib
import json
from collections import Counter

from tests.unit.harness.pod_annotations import KEEP
from tests.unit.harness.security_groups import passing_packets
from tests.unit.harness.services import members_of
from tests.unit.simulation import egress_ips, settled, settled_features, settled_projects
from tests.unit.simulation.kubelets import has_ended
from tests.unit.simulation.ownership import addresses_of, foreign_resources, owned_resources


class Breach(BaseException):
    """No handler can catch it."""


class Referee:
    def __init__(self, simulation):
        self._simulation = simulation
        self._others = None  # Until the lasting pods run.
        self.is_guarding = True  # Whether the server still has its policy.
        self.writes = 0
        self.spoiled = set()  # Addresses whose port a vandal has deleted.
        self.once_disabled = set()
        self._kept = {}  # By a replica's name and StatefulSet, its last sandbox.

    def begin(self):
        self._others = foreign_resources(self._simulation)

    @contextlib.contextmanager
    def watching(self, api, method, path):
        if method in ("GET", "WATCH") or "/leases" in path or "/events" in path:
            yield
            return
        self.writes += 1
        collection, _, resource_id = path.rpartition("/")
        if (method, collection) == ("DELETE", "ports"):
            self._check_deletion(self._simulation.cloud.store["port"].get(resource_id))
        hosts = self._hosts_of_live_replicas()
        yield
        if api != "kube":
            self._check_moves(hosts)
            self.check_traffic()

    def check_leaders(self):
        if sum(process.lease.allows_writing for process in self._simulation.processes) > 1:
            raise Breach("two controllers may write")

    def check_start(self, pod, sandbox):
        simulation = self._simulation
        if simulation.has_egress_ips and egress_ips.starts_from_shared_address(simulation, pod):
            raise Breach(f"{pod['name']} starts with the shared address")
        if KEEP in pod["annotations"] and not self._simulation.is_overlapping:
            replica = pod["name"], pod["ownerReferences"][0]["uid"]
            last = self._kept.get(replica, sandbox)
            self._kept[replica] = sandbox
            is_same = (last.mac, last.addresses) == (sandbox.mac, sandbox.addresses)
            if not (is_same or self.spoiled.intersection(last.addresses)):
                raise Breach(f"{pod['name']} has had {last}, and now has {sandbox}")

    def check_traffic(self):
        """Only a resync can repair a write that has overtaken another."""
        if self._others and not self._simulation.is_overlapping:
            for violation in self._traffic_violations(is_at_rest=False):
                raise Breach(violation)

    def violations(self):
        """Return what is wrong with a cluster that has had time to settle."""
        checks = (
            *settled.CHECKS,
            *(settled_features.CHECKS if self._simulation.has_advanced_users else ()),
            *([egress_ips.violations] if self._simulation.has_egress_ips else ()),
            *(settled_projects.CHECKS if self._simulation.has_tenants else ()),
        )
        for check in (*checks, lambda simulation: self._traffic_violations(is_at_rest=True)):
            if found := list(check(self._simulation)):
                return found
        self._check_history()
        return []

    def _hosts_of_live_replicas(self):
        ports = (
            port for port in self._simulation.cloud.ports if port["name"].startswith("default/db-")
        )
        return {port["id"]: port.get("binding:host_id") for port in ports if port["admin_state_up"]}

    def _check_moves(self, before):
        for port, host in self._hosts_of_live_replicas().items():
            if host and (before.get(port) or host) != host and not self._simulation.is_overlapping:
                raise Breach(f"the port {port} has moved while it was enabled")

    def _check_deletion(self, port):
        simulation = self._simulation
        if port is None or simulation.is_overlapping:
            return
        if any(sandbox.port == port["id"] for sandbox in simulation.kubelets.sandboxes.values()):
            raise Breach(f"{port['name']} has lost the port that it runs on")
        if "purpose=pod" in port["description"] and port["name"] != "forged":
            rules = (
                rule
                for g in owned_resources(simulation, "security_group")
                if self._counts_for(port, g)
                for rule in g["security_group_rules"]
            )
            named = {rule.get("remote_ip_prefix") for rule in rules}
            named.update(
                cidr
                for group in owned_resources(simulation, "address_group")
                if self._counts_for(port, group)
                for cidr in group["addresses"]
            )
            named.update(
                f"{member}/32"
                for members in simulation.octavia.traffic().values()
                for member, _ in members
            )
            for address in set(addresses_of(port)) - self.spoiled:
                if f"{address}/32" in named:
                    raise Breach(f"{address} is given away while a pool or a rule has it")

    def _counts_for(self, port, group):
        """A project that has refused the login holds up no port of another."""
        project = group["project_id"]
        return project == port["project_id"] or project not in self.once_disabled

    def _check_history(self):
        if self._others and foreign_resources(self._simulation) != self._others:
            raise Breach("a foreign resource has changed, or something new bears no mark")
        given = set()
        for metadata in (body["metadata"] for _, _, body in self._simulation.kube.history):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                signed = json.loads(metadata["annotations"]["k8s-neutron.io/vif"])
                holder = metadata["name"] if KEEP in metadata["annotations"] else signed["pod"]
                given.add((signed["interfaces"][0]["port"], holder))
        for port, count in Counter(port for port, _ in given).items():
            if count > 1:
                raise Breach(f"the port {port} has been given to {count} pods")

    def _traffic_violations(self, is_at_rest):
        """Until it is at rest, only the lasting friend is owed a way to the lasting server."""
        simulation, running = self._simulation, self._running()
        senders = {
            (sandbox.addresses[0], "TCP", 80): pod
            for pod, sandbox in running
            if is_at_rest or sandbox.addresses[0] not in self.spoiled
        }
        for pod, sandbox in running:
            port = simulation.cloud.store["port"].get(sandbox.port)
            if port and (pod["namespace"], pod["labels"]["role"]) == ("default", "server"):
                passing = passing_packets(simulation.harness, port, "ingress", tuple(senders))
                for packet, sender in senders.items():
                    role, names = sender["labels"]["role"], (sender["name"], pod["name"])
                    is_owed = role == "friend" and (is_at_rest or names == ("friend", "server"))
                    if role == "stranger" and packet in passing and self.is_guarding:
                        yield "the stranger {} gets into {}".format(*names)
                    if is_owed and packet not in passing:
                        yield "the friend {} is cut off from {}".format(*names)
        server = simulation.kube.pod("server")["status"]["podIPs"][0]["ip"]
        if server not in (members_of(simulation.harness, "10.96.0.20") or ()):
            yield "the server has left its Service"

    def _running(self):
        """Each pod's metadata, with its sandbox."""
        sandboxes = self._simulation.kubelets.sandboxes
        pods = (pod["metadata"] for pod in self._simulation.objects("pods") if not has_ended(pod))
        return [(pod, sandboxes[pod["uid"]]) for pod in pods if pod["uid"] in sandboxes]
