"""The Services that a cluster itself depends on: the API, DNS, and admission webhooks."""

from tests.e2e import lab, webhook
from tests.e2e.case import OURS, LabTest, only_if, thorough
from tests.e2e.pod import python
from tools.labctl import layout, shell
from tools.labctl.kubernetes import kubectl

CLIENT = """
import os, socket, ssl, struct, urllib.request
account = "/var/run/secrets/kubernetes.io/serviceaccount"
trust = ssl.create_default_context(cafile=f"{account}/ca.crt")
token = {"Authorization": "Bearer " + open(f"{account}/token").read()}
for host in (os.environ["KUBERNETES_SERVICE_HOST"], "kubernetes.default.svc"):
    request = urllib.request.Request(f"https://{host}/api", headers=token)
    print(urllib.request.urlopen(request, context=trust, timeout=60).status)

server = open("/etc/resolv.conf").read().split("nameserver")[1].split()[0]
name = b"".join(bytes([len(x)]) + x for x in b"kube-dns.kube-system.svc.cluster.local.".split(b"."))
query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + name + struct.pack("!HH", 1, 1)
for kind, prefix in ((socket.SOCK_DGRAM, b""), (socket.SOCK_STREAM, struct.pack("!H", len(query)))):
    with socket.socket(type=kind) as link:
        link.settimeout(60)
        link.connect((server, 53))
        link.send(prefix + query)
        print(socket.inet_ntoa(link.recv(512)[-4:]))
"""


class ClusterServicesTest(LabTest):
    def test_a_new_namespaces_first_pod_uses_its_account_and_resolves_names_over_udp_and_tcp(self):
        usual = {"dnsPolicy": "ClusterFirst", "automountServiceAccountToken": True}
        where = {"namespace": self.namespace("new").name, "restartPolicy": "Never"}
        pod = self.pod("client", "n2", **usual, **where, **python(CLIENT))
        pod.ended()
        output = kubectl("logs", "-n", pod.namespace, pod.name)
        self.assertEqual(
            ["200", "200", layout.CLUSTER_DNS, layout.CLUSTER_DNS], output.split(), output
        )

    @only_if(not layout.PROFILE.has_kubeadm)  # There the webhook would refuse our own new pods.
    @thorough
    def test_it_starts_from_cold_under_a_webhook_whose_own_pod_has_no_port_yet(self):
        for name in OURS:
            self.stop(name, "kill")
        webhook.install(self, "n2")
        webhook.await_silence()
        shell.together(*(lambda name=name: lab.start(name) for name in OURS))
        webhook.await_answer()
        self.pod("admitted").ready()
