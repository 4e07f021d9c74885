"""An admission webhook in a pod. While it does not answer, nobody can create a pod."""

import base64

from tests.e2e import lab
from tests.e2e.pod import LABEL, python
from tests.e2e.service import port
from tools.labctl import kube_api, layout, pki, shell

PORT = 8443
_PROGRAM = f"""
import http.server, json, ssl
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = review.pop("request")
        is_allowed = "refused" not in asked.get("name", "")
        review["response"] = dict(uid=asked["uid"], allowed=is_allowed)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())
server = http.server.ThreadingHTTPServer(("", {PORT}), Hook)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("{layout.PKI}/webhook.crt", "{layout.PKI}/webhook.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
_HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def install(test, node):
    """Until the test ends. Does not wait."""
    labels = {LABEL: "", "app": "webhook"}
    service = test.service("hook", [port(443, PORT)], selector=labels)
    pki.identity("webhook", "/CN=webhook", f"DNS:{service.name}.{lab.NAMESPACE}.svc")
    test.pod("hook", node, labels=labels, **python(_PROGRAM, layout.PKI))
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
    lab.create(_HOOKS, {"metadata": {"name": service.name}, "webhooks": [hook]})
    test.addCleanup(kube_api.call, "DELETE", f"{_HOOKS}/{service.name}")


def _verdict():
    try:
        wanted = {"metadata": {"name": "refused"}}
        kube_api.call("POST", "namespaces/default/configmaps", wanted, dryRun="All")
    except shell.LabError as error:
        return str(error)
    return ""


def await_answer(timeout=90):
    lab.eventually("the webhook to answer", lambda: "denied the request" in _verdict(), timeout)


def await_silence():
    lab.eventually("the webhook to block all", lambda: "failed calling webhook" in _verdict())
