import uuid
from functools import partial

from tests import manual
from tests.e2e import lab, traffic
from tests.e2e.case import OURS, LabTest, thorough
from tools.labctl import cgroups, hosts, layout, process, seed, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

RECONCILES = ("ctl", "k8s_neutron_reconciles_total", 'result="done"')


class RestartsTest(LabTest):
    def test_restarts_drop_no_packet_and_change_nothing(self):
        pods = [self.pod("a", "n1"), self.pod("b", "n2")]
        for pod in pods:
            pod.ready()
            lab.eventually("ACTIVE", lambda pod=pod: pod.port()["status"] == "ACTIVE")

        lab.await_rest()
        lab.eventually(
            "the warm ports to be parked",
            lambda: all(port["status"] == "ACTIVE" for port in lab.warm_ports()),
        )

        def state():
            rows = ("ovs-vsctl", "--columns=_uuid,ofport,ifindex", "list", "Interface")
            return [
                (pod.port(), pod.annotation(), sorted(hosts.on(pod.node, *rows).split()))
                for pod in pods
            ]

        before = state()
        with (
            traffic.Stream(pods[0].netns, pods[1]) as stream,
            traffic.Stream(lab.netns("n1"), pods[1]) as from_node,
        ):
            for how in ("stop", "kill"):
                answered = stream.answered
                shell.together(*(partial(self.restart, name, how) for name in OURS))
                self.assertGreater(stream.answered, answered)
        self.assertEqual(([], []), (stream.lost, from_node.lost))
        objects, resync_keys = 2 + 2 + 6, 9
        lab.eventually(
            "a reconcile of everything", lambda: lab.metric(*RECONCILES) >= objects + resync_keys
        )
        lab.eventually("one of the Services", lambda: lab.metric(*RECONCILES, '"service"') >= 3 + 2)
        self.assertEqual(0, lab.controller_writes())
        self.assertEqual(before, state())
        for name in OURS:
            self.assertEqual(1, self.log(name).count("Stopped"), "one clean stop")

    @thorough
    def test_the_first_resync_collects_the_port_of_a_pod_deleted_meanwhile(self):
        pod = self.pod("pod").ready()
        pod.port()
        self.stop("controller", "kill")
        pod.delete()
        self.assertEqual(1, len(pod.ports()))
        lab.start("controller")
        lab.eventually("the resync", lambda: not pod.ports(), 30)

    @thorough
    def test_the_timed_resync_collects_ours_and_nothing_else(self):
        self.configure("controller", "[controller]\nsweep_interval = 1\n")
        pod = self.pod("pod").ready()
        genuine = pod.port()
        network = self.create("network", name=self.unique("net"))
        orphaned = genuine["description"].replace(pod.uid, str(uuid.uuid4()))
        cluster = lab.get("namespaces/kube-system")["metadata"]["uid"]

        def port(description, project=seed.PROJECT, **more):
            fields = {"network_id": network["id"], "description": description, **more}
            return self.create("port", project, **fields)["id"]

        others = [
            port(orphaned, "demo"),
            port(orphaned.replace(cluster, str(uuid.uuid4()))),
            port(orphaned.replace("k8s-neutron/1", "k8s-neutron/2")),
            port(orphaned, device_owner="compute:nova"),
            port("", name=genuine["name"] + "-gone"),
        ]
        for ours in (port(orphaned), port(genuine["description"])):
            lab.eventually("the resync", lambda ours=ours: not neutron.find("port", id=ours))
        left = [port["id"] for port in neutron.find("port", network_id=network["id"])]
        self.assertCountEqual(others, left)
        self.assertEqual(genuine["id"], pod.port()["id"])

    def test_watches_resume_after_the_api_server_was_away(self):
        peer = self.pod("peer", "n2").ready().ip
        self.stop("apiserver", "kill")
        for host, port in (("ctl", 8082), ("n1", 8090)):
            lab.eventually("not ready", lambda h=host, p=port: lab.http(h, p, "/ready")[0] == 503)
            self.assertEqual(200, lab.http(host, port, "/alive")[0])
        lab.start("apiserver")
        pod = self.pod("pod").ready()
        self.assert_reaches(pod, peer)

    @thorough
    def test_a_rotated_and_a_lost_signing_key_disturb_no_pod(self):
        self.configure("controller", lab.QUICK_RESYNCS)
        pod = self.pod("pod").ready()
        port, old = pod.port()["id"], pod.annotation()
        rotation = manual.example("reliability.md", "sh", "openssl genpkey")
        done = lab.attempt("ctl", "sh", "-c", rotation, env=layout.environment())
        self.assertEqual(0, done.returncode, done.stderr)
        old = lab.eventually(
            "a new signature", lambda: pod.annotation() != old and pod.annotation()
        )
        kubectl("delete", "-n", "k8s-neutron", "secret", "k8s-neutron-signing-key")
        self.restart("controller")
        lab.eventually("a new signature", lambda: pod.annotation() != old)
        self.assertEqual(port, pod.interface()["port"])
        self.assert_reaches(self.pod("new", "n2").ready(), pod.ip)

    def test_a_daemon_whose_helper_dies_ends_so_that_systemd_restarts_it(self):
        self.addCleanup(lab.start, "daemon-n1")
        helper = min(set(cgroups.members("daemon-n1")) - {process.pid("daemon-n1")})
        hosts.on("n1", "kill", "-KILL", str(helper))
        lab.eventually("the daemon to end", lambda: not cgroups.members("daemon-n1"))
        self.assertIn("helper has died", self.log("daemon-n1"))
