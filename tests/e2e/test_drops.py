"""k8s-neutron drops on a node, which has no cloud credentials, with real dropped packets."""

import json
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.e2e import lab, policy
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import SERVE
from tests.e2e.policy import namespaces, pods, spec
from tools.labctl import hosts, kube_api, layout, openstack, seed
from tools.labctl.rest import neutron

VM = "e2e-drops-vm"
OVN_LOG = layout.on_disk("n1", "/var/log/ovn/ovn-controller.log")


def logs():
    return neutron.call("GET", "log/logs")["logs"]


def logging_acls():
    """The matches of the ACLs that OVN logs, each with its meter."""
    find = "ovn-nbctl", "--bare", "--format=csv", "--columns=match,meter", "find", "acl", "log=true"
    return set(hosts.on("ctl", *find).splitlines())


class Drops:
    """The running command, with its output so far."""

    def __init__(self, test, *argv, host="n1", stdin=None):
        folder = Path(test.enterContext(tempfile.TemporaryDirectory()))
        self._out, self._err = folder / "out", folder / "err"
        command = lab.OPERATOR, "drops", *argv, "-f", "json", "--kubeconfig", layout.KUBECONFIG
        with self._out.open("w") as out, self._err.open("w") as err:
            self._process = subprocess.Popen(
                [*hosts.enter(host), *command],
                env=hosts.service_environment(),
                stdin=stdin,
                stdout=out,
                stderr=err,
            )
        test.addCleanup(self.end)
        lab.eventually(
            "the command's start",
            lambda: "Showing" in self.messages or self._process.poll() is not None,
            150,
        )

    @property
    def messages(self):
        return self._err.read_text()

    @property
    def rows(self):
        return [json.loads(line) for line in self._out.read_text().split("\n")[:-1]]

    def row_after(self, send, **wanted):
        def look():
            send()
            return next((row for row in self.rows if wanted.items() <= row.items()), None)

        return lab.eventually(f"a drop with {wanted}", look)

    def end(self, number=signal.SIGTERM):
        self._process.send_signal(number)
        return self._process.wait(150)


def knock(run, address, number):
    return lambda: run("sh", "-c", f"timeout 1 nc {address} {number} </dev/null; true")


@thorough
class ShippedNeutronPolicyTest(LabTest):
    def test_the_command_names_the_policy_file_and_leaves_nothing(self):
        pod = self.pod("pod").ready()
        drops = Drops(self, "pod", pod.name, "-n", pod.namespace)
        self.assertEqual(1, drops.end(0))
        self.assertIn("print-file k8s-neutron-drops.yaml", drops.messages)


def _with_policy_and_vm(undo):
    undo.enter_context(openstack.with_drops_policy())
    undo.callback(lab.command, "vm", VM, "--delete")
    return lab.command("vm", VM, "--network", seed.POD_NETWORK, "--node", "n1")


@thorough
class DropsTest(LabTest):
    fixture = _with_policy_and_vm

    def in_vm(self, *argv):
        return lab.command("exec", VM, *argv)

    def add_foreign_log(self, **fields):
        body = {"log": {"resource_type": "security_group", "event": "DROP", **fields}}
        made = neutron.call("POST", "log/logs", body)["log"]
        self.addCleanup(neutron.call, "DELETE", f"log/logs/{made['id']}")
        return made

    def test_drops_from_a_pod_and_a_vm_are_named_and_nobody_elses_are_touched_or_shown(self):
        policy.put("default", "closed", spec(pods(), ingress=[], egress=[]))
        policy.put(lab.NAMESPACE, "no-ingress", spec(pods(), ingress=[]))
        db = self.pod("db", script=SERVE, namespace="default")
        client, bystander = self.pod("client", "n2"), self.pod("bystander", script=SERVE)
        db_title, db_ips = f"pod/default/{db.name}", db.ready().ips
        client_title, bystander_ip = f"pod/e2e/{client.ready().name}", bystander.ready().ip
        groups = [pod.port()["security_groups"] for pod in (db, bystander)]
        # The cloud's administrator logs the drops at the bystander, in another project's name.
        own_group = next(group for group in groups[1] if group not in groups[0])
        foreign, foreign_acls = self.add_foreign_log(resource_id=own_group), logging_acls()

        drops = Drops(self, "namespace", "default")
        (ours,) = (log for log in logs() if log != foreign)
        self.assertIn("purpose=drops", ours["description"])
        members = neutron.find("port", security_groups=ours["resource_id"])
        self.assertEqual([db.port()["id"]], [port["id"] for port in members])
        added = logging_acls() - foreign_acls
        self.assertEqual(2, len(added))
        for acl in added:
            self.assertRegex(acl, f"@pg_{ours['resource_id'].replace('-', '_')} .*,acl_log_meter")

        lab.eventually(
            "a drop at the bystander",
            lambda: (
                knock(client.run, bystander_ip, 8080)()
                or f"nw_dst={bystander_ip}," in OVN_LOG.read_text()
            ),
        )
        for address in db_ips:
            row = drops.row_after(knock(client.run, address, 8080), destination_address=address)
            self.assertEqual(
                (client_title, db_title, "tcp", 8080, "ingress"),
                tuple(
                    row[key] for key in ("source", "destination", "protocol", "port", "direction")
                ),
            )
            self.assertIn("policy/default/closed", row["why"])
        row = drops.row_after(knock(self.in_vm, db_ips[0], 5432), port=5432)
        self.assertEqual((f"vm/{VM}", self.shared), (row["source"], row["source_address"]))
        row = drops.row_after(knock(db.run, self.shared, 22), direction="egress")
        self.assertEqual((db_title, f"vm/{VM}"), (row["source"], row["destination"]))

        denial = {
            "action": "Deny",
            "from": [{"namespaces": {}}],
            "protocols": [{"tcp": {"destinationPort": {"number": 9}}}],
        }
        subject = namespaces(**{"kubernetes.io/metadata.name": "default"}) | pods()
        wall = {"tier": "Admin", "priority": 1, "subject": {"pods": subject}, "ingress": [denial]}
        policy.put_cluster_wide("wall", wall)
        self.assertEqual("InForce", policy.cluster_wide_verdict("wall")["reason"])
        lab.eventually(
            "the cluster-wide policy's name",
            lambda: (
                knock(client.run, db_ips[0], 9)()
                or any("/wall, in the Admin tier, denies" in row["why"] for row in drops.rows)
            ),
        )
        kube_api.call("DELETE", f"{policy.CLUSTER_WIDE}/wall")

        second = Drops(self, "pod", f"e2e/{bystander.name}")
        self.assertEqual(1, second.end(0))
        self.assertIn("shows namespace/default on n1", second.messages)

        db.run("sh", "-c", f"ping -q -c 2000 -i 0.001 -W 1 {self.shared}; true")
        self.assertEqual(0, drops.end())
        pings = [row["packets"] for row in drops.rows if row["protocol"] == "icmp"]
        self.assertLess(len(pings), 10)
        self.assertTrue(25 <= sum(pings) < 1500, pings)  # OVN's meter has left out the rest.
        self.assertTrue(all(db_title in row.values() for row in drops.rows), drops.rows)
        self.assertEqual(([foreign], foreign_acls), (logs(), logging_acls()))
        self.assertIn("acl_log_meter", hosts.on("ctl", "ovn-nbctl", "meter-list"))
        self.assertEqual([], neutron.find("security_group", id=ours["resource_id"]))
        lab.eventually(
            "the pod's old groups", lambda: {*groups[0]} == {*db.port()["security_groups"]}
        )

    def test_logging_ends_after_the_command_and_the_controller_have_been_killed(self):
        pod = self.pod("pod", script=SERVE, namespace="default").ready()
        drops = Drops(self, "pod", pod.name)
        self.assertEqual(2, len(logging_acls()))
        self.assertEqual(pod.name, self.in_vm("wget", "-qO-", f"http://{pod.ip}:8080"))
        drops.end(signal.SIGKILL)
        self.restart("controller", "kill")
        lab.eventually("the request's expiry", lambda: not logs(), 150, 1)
        self.assertEqual(set(), logging_acls())

    def test_an_existing_log_of_the_whole_cloud_is_read_through_a_pipe_and_left_as_it_is(self):
        policy.put("default", "closed", spec(pods(), ingress=[]))
        pod = self.pod("pod", namespace="default").ready()
        foreign = self.add_foreign_log()
        follow = "tail", "-F", "-n", "0", OVN_LOG
        tail = self.enterContext(subprocess.Popen(follow, stdout=subprocess.PIPE))
        self.addCleanup(tail.terminate)
        flags = "--existing-log", "--node", "n1", "--ovn-log", "-"
        drops = Drops(self, "pod", pod.name, *flags, host="ctl", stdin=tail.stdout)
        drops.row_after(knock(self.in_vm, pod.ip, 80), source=f"vm/{VM}")
        self.assertEqual([foreign], logs())
        tail.terminate()
        self.assertEqual((0, [foreign]), (drops.end(0), logs()))
