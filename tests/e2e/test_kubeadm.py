"""What only a cluster from kubeadm shows: its API server is on a node, and we run in pods."""

import json

from tests.e2e import lab, policy, traffic, webhook
from tests.e2e.backends import BOTH, A, B, ServiceTest
from tests.e2e.case import OURS, LabTest, only_if, thorough
from tests.e2e.pod import SERVE
from tests.e2e.policy import block, on, pods, rule, spec
from tests.e2e.test_connectivity import CHECKS
from tools.labctl import cgroups, hosts, layout, lifecycle, pki, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

with_kubeadm = only_if(layout.PROFILE.has_kubeadm)
API, ETCD_PORTS = layout.ADDRESS["n1"], (2379, 2380)


def api_answers(netns, server="https://10.96.0.1"):
    """The certificate proves that the real API server does."""
    ask = "curl", "-sS", "-m", "3", "--cacert", pki.CA, f"{server}/readyz"
    return lab.attempt("ctl", "nsenter", f"--net={netns}", *ask).stdout == "ok"


def connects(netns, *where):
    with traffic.socket_in(netns) as client:
        client.settimeout(0.5)
        return client.connect_ex(where) == 0


@with_kubeadm
class KubeadmTest(LabTest):
    def test_the_cluster_is_kubeadms_and_the_plugin_is_where_debians_containerd_looks(self):
        server = lab.get("namespaces/kube-system/pods/kube-apiserver-n1")["metadata"]
        self.assertEqual("file", server["annotations"]["kubernetes.io/config.source"])
        for node in layout.NODES:
            mode = hosts.on(node, "curl", "-sS", "http://127.0.0.1:10249/proxyMode")
            self.assertEqual("iptables", mode)
            self.assertTrue(layout.on_disk(node, "/usr/lib/cni/k8s-neutron-cni").exists())
            self.assertEqual([], list(layout.on_disk(node, "/opt/cni/bin").iterdir()))

    def test_pods_of_both_nodes_reach_the_api_server_as_policies_say_and_never_etcd(self):
        clients = [self.pod(node, node) for node in layout.NODES]
        inside = [pod.ready().netns for pod in clients]
        ways = [(netns, *more) for netns in inside for more in ((), (layout.API_SERVER,))]

        def await_all(expected):
            def is_so():
                return all(api_answers(*way) == expected for way in ways)

            lab.eventually(f"each way to the API server to give {expected}", is_so)

        await_all(True)
        (lower, _), (higher, _) = lab.node_addresses("n1")
        for number in ETCD_PORTS:
            self.assertTrue(connects(lab.netns("n2"), API, number))
            for netns in inside:
                for address in (API, lower, higher):
                    self.assertFalse(connects(netns, address, number), (address, number))

        for allowed, expected in (
            ([], False),
            ([rule(block(f"{API}/32"), on(6443))], True),
            ([rule(block("10.96.0.1/32"), on(443))], False),
        ):
            policy.put(lab.NAMESPACE, "api", spec(pods(), egress=allowed))
            await_all(expected)

    def test_the_api_server_reaches_kubelets_and_pods_on_both_nodes(self):
        script = f"echo started; {SERVE}"
        for pod in [self.pod(node, node, script=script) for node in layout.NODES]:
            self.assertEqual(f"{pod.name}\n", pod.ready().run("hostname"))
            self.assertEqual("started\n", kubectl("logs", "-n", pod.namespace, pod.name))
            proxy = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}:8080/proxy/"
            self.assertEqual(f"{pod.name}\n", kubectl("get", "--raw", proxy))

    def test_a_webhook_on_the_api_servers_node_is_called_under_any_policy(self):
        policy.put(lab.NAMESPACE, "hook", spec(pods(), ingress=[], egress=[]))
        webhook.install(self, "n1")
        webhook.await_answer()

    def test_a_webhook_on_another_node_is_called_if_its_policy_admits_the_api_servers_node(self):
        webhook.install(self, "n2")
        webhook.await_answer()
        for address in (lab.node_addresses("n1")[0][0], API):
            policy.put(lab.NAMESPACE, "hook", spec(pods(), ingress=[]))
            webhook.await_silence()
            admitted = rule(block(f"{address}/32"), on(webhook.PORT))
            policy.put(lab.NAMESPACE, "hook", spec(pods(), ingress=[admitted]))
            webhook.await_answer()

    def test_doctor_passes_in_each_pod_and_the_daemons_log_in_as_their_kubelets(self):
        for host in ("ctl", *layout.NODES):
            checks = lab.ask("doctor", host=host)[1]["checks"]
            others = {each["check"]: each["result"] for each in checks if each["result"] != "ok"}
            # The lab's namespaces allow privileged pods.
            of_controller = {"privileged-pods": "warn", "external-mtu": "skip"}
            expected = of_controller if host == "ctl" else {}
            self.assertEqual(expected, others, checks)
            said = {check["check"]: check["message"] for check in checks}
            if host in layout.NODES:
                self.assertIn(pki.KUBELET_KUBECONFIG, said["kubelet-login"])
                self.assertIn("no pod of another node", said["other-pods"])

    def test_doctor_proves_the_network_from_a_host_with_only_a_kubeconfig(self):
        flags = f"--kubeconfig={layout.KUBECONFIG}", "-f", "json"
        outside = "--outside=203.0.113.1:53", "--outside=[2001:db8:ffff::1]:53"
        listener = traffic.Responder(lab.netns("outside"), "outside", [53])
        self.addCleanup(listener.close)
        done = lab.attempt("ctl", lab.OPERATOR, "doctor", "--connectivity", *flags, *outside)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        results = [(row["check"], row["result"]) for row in json.loads(done.stdout)["checks"]]
        self.assertEqual([(check, "ok") for check in CHECKS], results, done.stdout)

    @thorough
    def test_all_containers_die_at_once_and_come_back_under_a_webhook(self):
        for service in lifecycle.services():
            self.addCleanup(service.start)  # It replaces a pod whose container was restarted.
        peer = self.pod("peer", "n1")
        webhook.install(self, "n2")
        webhook.await_answer()
        address = peer.ready().ip
        shell.together(*(lambda node=node: cgroups.kill(f"pods-{node}") for node in layout.NODES))
        self.assertFalse(api_answers(lab.netns("ctl"), layout.API_SERVER))

        webhook.await_answer(300)
        for service in (lifecycle.named(name)[0] for name in OURS):
            lab.eventually(service.name, service.ready, 200)
        later = self.pod("later", "n2", dnsPolicy="ClusterFirst").ready()
        self.assertEqual(address, peer.ready().ip)
        self.assert_reaches(later, address)
        lookup = "nslookup -type=a kubernetes.default.svc.cluster.local. || true"
        lab.eventually("DNS", lambda: "10.96.0.1\n" in later.run("sh", "-c", lookup))


@with_kubeadm
class ServiceRangeTest(ServiceTest):
    def test_the_last_address_of_the_range_serves_pods_vms_and_hosts(self):
        service = self.service("last", selector=BOTH, clusterIP="10.111.255.254")
        for source in (self.client, self.vm, *map(lab.netns, layout.NODES)):
            self.assert_served_by([A, B], service.ip, source=source)
        self.assertEqual({}, service.warnings())
        (subnet,) = neutron.find("subnet", id=service.load_balancer()["vip_subnet_id"])
        self.assertEqual("10.96.0.0/11", subnet["cidr"])
        self.assertEqual(["10.112.0.1"], [pool["start"] for pool in subnet["allocation_pools"]])
