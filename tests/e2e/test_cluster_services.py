"""The Services that a cluster itself depends on: the API, DNS, and admission webhooks."""

import base64

from tests.e2e import lab
from tests.e2e.case import OURS, LabTest, thorough
from tests.e2e.pod import LABEL, python
from tests.e2e.service import port
from tools.labctl import kube_api, layout, pki, shell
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
WEBHOOK = """
import http.server, json, ssl
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = review.pop("request")
        is_allowed = "refused" not in asked["name"]
        review["response"] = {"uid": asked["uid"], "allowed": is_allowed}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())
server = http.server.ThreadingHTTPServer(("", 8443), Hook)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("%(pki)s/webhook.crt", "%(pki)s/webhook.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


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

    @thorough
    def test_it_starts_from_cold_under_a_webhook_whose_own_pod_has_no_port_yet(self):
        for name in OURS:
            self.stop(name, "kill")
        labels = {LABEL: "", "app": "webhook"}
        service = self.service("hook", [port(443, 8443)], selector=labels)
        pki.identity("webhook", "/CN=webhook", f"DNS:{service.name}.{lab.NAMESPACE}.svc")
        program = python(WEBHOOK % {"pki": layout.PKI}, layout.PKI)
        self.pod("hook", "n2", labels=labels, **program)
        everything = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
        hook = {
            "name": "e2e.example.org",
            "clientConfig": {
                "service": {"namespace": lab.NAMESPACE, "name": service.name},
                "caBundle": base64.b64encode(pki.CA.read_bytes()).decode(),
            },
            "rules": [{**everything, "resources": ["pods", "services", "configmaps", "secrets"]}],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "timeoutSeconds": 2,
            "admissionReviewVersions": ["v1"],
        }
        lab.create(HOOKS, {"metadata": {"name": service.name}, "webhooks": [hook]})
        self.addCleanup(kube_api.call, "DELETE", f"{HOOKS}/{service.name}")

        def verdict():
            try:
                wanted = {"metadata": {"name": "refused"}}
                kube_api.call("POST", "namespaces/default/configmaps", wanted, dryRun="All")
            except shell.LabError as error:
                return str(error)
            return ""

        lab.eventually("the webhook to block all", lambda: "failed calling webhook" in verdict())
        shell.together(*(lambda name=name: lab.start(name) for name in OURS))
        lab.eventually("the webhook to answer", lambda: "denied the request" in verdict())
        self.pod("admitted").ready()
