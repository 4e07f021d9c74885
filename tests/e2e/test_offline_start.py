"""A controller that starts or takes over while the cloud is down."""

import json

from tests.e2e import lab, policy
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import LABEL
from tools.labctl import lifecycle, product
from tools.labctl.chaos.audit import leaders, metrics_of


def ready_answer(controller):
    return lab.http("ctl", product.HEALTH_PORTS[controller], "/ready")


class OfflineStartTest(LabTest):
    has_small_pools = False

    @thorough
    def test_warm_ports_serve_after_a_takeover_and_after_restarts_and_no_pod_starts_open(self):
        policy.put(lab.NAMESPACE, "deny", policy.spec(policy.pods(role="guarded"), ingress=[]))
        peer, earlier = self.pod("peer", "n2"), self.pod("earlier")
        peer.ready()
        warm = self.await_ports_with_audience(earlier.ready().port()["network_id"])
        self.addCleanup(lab.start, "controller")
        self.addCleanup(lab.stop, "standby")
        lab.start("standby")
        self.stop("neutron", "kill")

        lab.stop("controller")
        guarded = self.pod("guarded", labels={LABEL: "", "role": "guarded"})
        pods = [self.start_offline("standby", "Neutron", peer)]
        self.assertIn("a policy selects it", guarded.warning("NeutronUnavailable"))

        lab.stop("standby")
        self.launch_controller()
        pods.append(self.start_offline("controller", "Neutron", peer))

        self.stop("keystone", "kill")
        lab.stop("controller", "kill")
        self.launch_controller()
        pods.append(self.start_offline("controller", "Keystone", peer))
        # The Lease shows the wait from its next renewal on.
        lab.eventually(
            "status to say so", lambda: lab.ask("status")[1]["leader_waits_for_cloud"], 30
        )
        self.assertIsNone(guarded.annotation())
        given = [pod.interface()["port"] for pod in pods]
        self.assertEqual(3, len(warm.intersection(given)), given)

        lab.start("keystone")
        lab.start("neutron")
        lab.eventually("a ready controller", lambda: ready_answer("controller")[0] == 200)
        self.assertIn("\nk8s_neutron_waiting_for_cloud 0.0", metrics_of("controller"))
        ping = ("sh", "-c", f"ping -c 2 -W 2 {guarded.ready().ip} || true")
        self.assertIn("100% packet loss", peer.run(*ping))
        self.assert_reaches(guarded, peer.ip)
        self.assertEqual(given, [pod.port()["id"] for pod in pods])
        for pod in pods:
            self.assert_reaches(peer, pod.ip)

    def await_ports_with_audience(self, network_id):
        def look():
            data = lab.get("namespaces/k8s-neutron/configmaps/k8s-neutron-node-n1")["data"]
            entries = (json.loads(text) for key, text in data.items() if key.startswith("warm."))
            serving = {entry["interface"]["port"] for entry in entries if entry.get("audiences")}
            serving &= {port["id"] for port in lab.warm_ports(network_id=network_id)}
            return serving if len(serving) >= 3 else None

        lab.await_rest()
        return lab.eventually("3 warm ports with an audience on n1", look, pause=0.5)

    def launch_controller(self):
        """lab.start would wait until the controller is ready."""
        for service in lifecycle.named("controller"):
            service.launch()

    def start_offline(self, controller, api, peer):
        """Start a pod under this leader, and send packets both ways."""
        pod = self.pod(f"{controller}-{api.lower()}")
        lab.eventually(f"{controller} to serve", lambda: "warm" in ready_answer(controller)[1], 60)
        code, text = ready_answer(controller)
        self.assertEqual((503, [controller]), (code, leaders()), text)
        self.assertRegex(text, f"only hands out warm ports. {api}")
        self.assertIn("\nk8s_neutron_waiting_for_cloud 1.0", metrics_of(controller))
        self.assertEqual(200, lab.http("ctl", product.HEALTH_PORTS[controller], "/alive")[0])
        pod.ready()
        for source, target in ((pod, peer), (peer, pod)):
            self.assert_tcp(source.netns, target.netns, target.ip, source.ip)
        return pod
