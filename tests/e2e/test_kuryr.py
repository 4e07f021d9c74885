"""From real Kuryr 10 to k8s-neutron, under traffic."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from tests.e2e import kuryr_cluster, lab, policy, traffic, upheaval, watcher
from tests.e2e.case import OURS, thorough
from tests.e2e.prober import ANSWERED, SILENT, Probe, Prober
from tests.e2e.service import port
from tools.labctl import hosts, layout, process, shell
from tools.labctl.peers import kuryr
from tools.labctl.rest import neutron

PORT, TARGET = 82, 83
SERVER = {"app": "server"}
OUTSIDE = policy.block(layout.EXTERNAL_RANGE)


class KuryrTest(upheaval.UpheavalTest):
    @thorough
    def test_a_takeover_keeps_every_id_pod_and_packet_and_the_policy_holds_throughout(self):
        self.clear_the_lab()
        kuryr_cluster.start(self)
        self.at_the_end(self.leave)
        self.saved = Path(self.enterContext(tempfile.TemporaryDirectory()), "records.json")
        self.adopt = "adopt-kuryr", "--config-file", kuryr.CONFIG, "--save", self.saved
        self.home = self.namespace("shop").name
        server, client, stranger = pods = [
            self.pod(name, node, namespace=self.home, labels={"app": name})
            for name, node in (("server", "n1"), ("client", "n2"), ("stranger", "n2"))
        ]
        probing = self.enterContext(contextlib.ExitStack())
        prober = probing.enter_context(contextlib.closing(Prober([PORT, TARGET])))
        for pod in pods:
            prober.add(pod.name, pod.ready().netns)
            # Kuryr leaves checksums open, which the userspace datapath does not finish.
            shell.run("nsenter", f"--net={pod.netns}", "ethtool", "-K", "eth0", "tx", "off")
        prober.add("outside", lab.netns("outside"), serves=False)
        fronts = [port(80, TARGET), port(80, TARGET, "UDP")]
        service = self.service("web", fronts, namespace=self.home, selector=SERVER)
        exposed = self.service(
            "public", fronts[:1], namespace=self.home, selector=SERVER, type="LoadBalancer"
        )
        admitted = policy.rule(policy.pods(app="client"), OUTSIDE)
        policy.put(self.home, "server", policy.spec(policy.pods(**SERVER), [admitted]))
        expected = {Probe("outside", exposed.external_ip(), "TCP", 80): True}
        for protocol in ("TCP", "UDP"):
            for sender in (client, stranger):
                expected[Probe(sender.name, server.ip, protocol, PORT)] = sender is client
                expected[Probe(sender.name, service.ip, protocol, 80)] = sender is client
            expected[Probe(server.name, stranger.ip, protocol, PORT)] = True
        self.await_probes(prober, expected)
        sandboxes = [pod.sandbox() for pod in pods]

        with (
            watcher.watching(self, prober, expected) as rounds,
            traffic.Stream(client.netns, server) as stream,
        ):
            self.is_refused_while_kuryr_runs()
            kuryr_cluster.stop()
            before = upheaval.everything()
            planned = lab.ask(*self.adopt)[1]["steps"]
            self.assertEqual([], upheaval.changes(before, upheaval.everything()))
            self.interrupt_after(" adopt port ")
            self.succeed(*self.adopt, "--yes")
            self.assertIn("nothing to do", self.succeed(*self.adopt, "--yes").stdout)
            self.start_ours()
            for pod in pods:
                pod.interface()
            lab.eventually("Kuryr's groups to go", lambda: not self.kuryrs_groups(), 120)
            lab.await_calm()
            lab.eventually("Kuryr's rows", lambda: not any(map(self.kuryrs_rows, layout.NODES)))
        self.assertEqual([], stream.lost)
        print(f"{len(rounds)} rounds of {len(expected)} probes, {stream.answered} datagrams")

        self.assertEqual(sandboxes, [pod.sandbox() for pod in pods])
        self.assert_kept(planned, before)
        self.assert_no_trace_of_kuryr(server)
        probing.close()  # Its sockets would keep the server's network namespace, and so its device.
        self.works_as_ours(service, server, client)
        upheaval.drain()

    def await_probes(self, prober, expected):
        wanted = {probe: (SILENT, ANSWERED)[is_allowed] for probe, is_allowed in expected.items()}
        with contextlib.suppress(shell.LabError):
            lab.eventually("the probes", lambda: prober.run(expected) == wanted, 90)
        self.assertEqual(
            wanted, prober.run(expected, [probe for probe in expected if expected[probe]])
        )

    def is_refused_while_kuryr_runs(self):
        refused = lab.operate(*self.adopt, "--yes")
        self.assertEqual(1, refused.returncode, refused.stdout + refused.stderr)
        self.assertIn("Kuryr's controller runs", refused.stderr)
        self.assertFalse(self.saved.exists())

    def interrupt_after(self, words):
        argv = [lab.OPERATOR, *self.adopt, "--yes"]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, env=hosts.service_environment(), **streams) as running:
            has_come_so_far = any(words in line for line in running.stderr)
            running.kill()
        self.assertTrue(has_come_so_far)

    def start_ours(self):
        """With Kuryr's own file."""
        text = kuryr.CONFIG.read_text()
        shell.write(layout.on_disk("ctl", "/etc/k8s-neutron/k8s-neutron.conf"), text, 0o600)
        for name in OURS:
            lab.start(name)
        for node in layout.NODES:
            self.succeed("install-cni", "--replace-kuryr-cni", host=node)
            layout.on_disk(node, kuryr_cluster.CNI_CONFIG).unlink()

    def kuryrs_groups(self):
        return [
            group for group in neutron.find("security_group") if group["name"].startswith("sg/")
        ]

    def kuryrs_rows(self, node):
        find = "--bare", "--columns=name", "find", "Interface", "external_ids:vm-uuid=kuryr"
        return hosts.on(node, "ovs-vsctl", *find).split()

    def assert_kept(self, planned, before):
        now = upheaval.everything()
        adopted = [step for step in planned if step["action"] == "adopt"]
        kinds = {"port", "network", "subnet", "security_group", "loadbalancer", "floatingip"}
        self.assertEqual(kinds, {step["kind"] for step in adopted})
        fields = "fixed_ips", "mac_address", "cidr", "vip_address", "floating_ip_address", "port_id"
        for key in (step["id"] for step in adopted if step["kind"] != "security_group"):
            self.assertEqual(
                *([state[key].get(field) for field in fields] for state in (before, now))
            )
            self.assertIn("k8s-neutron/1 ", str([now[key]["description"], now[key]["tags"]]))
        pooled = {
            step["id"] for step in planned if (step["action"], step["kind"]) == ("delete", "port")
        }
        self.assertEqual((True, set()), (bool(pooled), pooled & now.keys()))
        self.assertEqual([], neutron.find("port", device_owner="compute:kuryr"))

    def assert_no_trace_of_kuryr(self, server):
        policies, definitions = (
            f"/apis/{api}"
            for api in (
                "networking.k8s.io/v1/networkpolicies",
                "apiextensions.k8s.io/v1/customresourcedefinitions",
            )
        )
        for path in ("pods", "services", "namespaces", policies, definitions):
            for metadata in (item["metadata"] for item in lab.get(path)["items"]):
                own = [metadata.get(key) for key in ("name", "finalizers", "annotations")]
                self.assertNotRegex(json.dumps(own), r"(?i)kuryr(?!-config)")
        records = json.loads(self.saved.read_text())
        self.assertIn(server.name, [record["metadata"]["name"] for record in records["kuryrports"]])

    def works_as_ours(self, service, server, client):
        """A new pod joins the adopted load balancer, and an adopted pod leaves nothing behind."""
        heir = self.pod("heir", "n2", namespace=self.home, labels=SERVER).ready()
        prober = self.enterContext(contextlib.closing(Prober([TARGET])))
        for pod in (heir, client):
            prober.add(pod.name, pod.netns)
        lab.eventually("both members", lambda: len(service.members()) == 2)
        gone = server.ip
        tap = f"tap{server.port()['id'][:11]}"
        self.assertIn(tap, lab.rows("n1"))
        server.delete()
        lab.eventually("its member to go", lambda: service.members() == {(heir.ip, TARGET)})
        probes = (Probe(client.name, service.ip, protocol, 80) for protocol in ("TCP", "UDP"))
        self.await_probes(prober, dict.fromkeys(probes, True))
        lab.eventually("its port to go", lambda: not server.ports())
        in_ovn = hosts.on("ctl", "ovn-nbctl", "--bare", "--columns=vips", "list", "Load_Balancer")
        self.assertNotIn(f"{gone}:", in_ovn)
        lab.eventually("its row to go", lambda: tap not in lab.rows("n1") | lab.devices("n1"))
        for name in OURS:
            self.assertNotIn("Traceback", process.log_file(name).read_text())

    def leave(self):
        kuryr_cluster.stop()
        self.uninstall()
