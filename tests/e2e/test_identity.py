"""What the credentials that lie on a node can do, and that the daemon follows the kubelet's."""

import json
from pathlib import Path

from tests.certificates import self_signed
from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import hosts, kube_api, layout, pki, process, product
from tools.labctl.kubernetes import kubectl
from tools.labctl.shell import LabError

SECRET = "only-for-its-own-node"
WITH_SECRET = {"env": [{"name": "PASSWORD", "value": SECRET}]}
EVENTS = "/api/v1/namespaces/k8s-neutron/events"
AS_KUBELET = (f"--kubeconfig={pki.KUBELET_KUBECONFIG}",)
CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem"


def as_account():
    token = hosts.on("n1", "cat", "/etc/k8s-neutron/token").strip()
    server = f"--server={layout.API_SERVER}", "--certificate-authority=/etc/k8s-neutron/ca.crt"
    return "--kubeconfig=/dev/null", *server, f"--token={token}"


def on_n1(login, *argv, stdin=""):
    """All that kubectl prints."""
    done = lab.attempt("n1", layout.CONDA / "bin/kubectl", *login, *argv, stdin=stdin)
    return done.stdout + done.stderr


def report(name, node, reason="ServicesTranslated"):
    about = {"kind": "ConfigMap", "namespace": "k8s-neutron", "name": f"k8s-neutron-node-{node}"}
    fields = {"involvedObject": about, "reason": reason, "source": {"host": node}}
    return json.dumps({"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, **fields})


def verdicts():
    _, answer = lab.ask("doctor", "node", host="n1")
    return {check["check"]: check["result"] for check in answer["checks"]}


class IdentityTest(LabTest):
    def test_pods_start_on_both_nodes_and_n1_can_read_only_its_own(self):
        near, far = (self.pod(f"on-{node}", node, container=WITH_SECRET) for node in layout.NODES)
        self.assert_reaches(near.ready(), far.ready().ip)
        self.assert_n1_reads_only(near.name, far.name)

    def assert_n1_reads_only(self, near, far):
        pods = f"/api/v1/namespaces/{lab.NAMESPACE}/pods"
        for path in (f"{pods}/{near}", "/api/v1/pods?fieldSelector=spec.nodeName=n1"):
            self.assertIn(SECRET, on_n1(AS_KUBELET, "get", "--raw", path))
        paths = (
            f"{pods}/{far}",
            f"{pods}/{far}/status",
            pods,
            "/api/v1/pods?fieldSelector=spec.nodeName=n2",
            "/api/v1/pods?watch=true&timeoutSeconds=1",
        )
        # The answer to a patch would be the whole pod.
        patch = "patch", "pod", far, f"-n={lab.NAMESPACE}", "--subresource=status", "-p={}"
        for login in (AS_KUBELET, as_account()):
            for argv in (*(("get", "--raw", path) for path in paths), (*patch, "-o=json")):
                said = on_n1(login, *argv)
                self.assertIn("Forbidden", said, argv)
                self.assertNotIn(SECRET, said)

    def test_the_controller_can_change_no_more_of_a_namespace_than_its_shown_addresses(self):
        def patch(**metadata):
            path = f"/api/v1/namespaces/{lab.NAMESPACE}/status"
            user = "system:serviceaccount:k8s-neutron:k8s-neutron-controller"
            return kube_api.call("PATCH", path, {"metadata": metadata}, user=user, dryRun="All")

        shown = {"k8s-neutron.io/egress-ip-address": "192.0.2.1"}
        self.assertLessEqual(
            shown.items(), patch(annotations=shown)["metadata"]["annotations"].items()
        )
        for change in (
            {"labels": {"pod-security.kubernetes.io/audit": "privileged"}},
            {"annotations": {"k8s-neutron.io/project": "demo"}},
        ):
            with self.assertRaisesRegex(LabError, "k8s-neutron-namespaces"):
                patch(**change)

    def test_n1_can_write_its_own_reports_and_not_those_of_n2(self):
        def create(login, event):
            return on_n1(login, "create", "--raw", f"{EVENTS}?dryRun=All", "-f", "-", stdin=event)

        for event in (report("own", "n1", "PortUnbound"), report("other", "n1", "Started")):
            self.assertIn("creationTimestamp", create(AS_KUBELET, event))
            self.assertIn("Forbidden", create(as_account(), event))
        for event in (
            report("forged", "n2"),
            report("forged", "n2", "PortUnbound"),
            report("services-n3", "n1", "Started"),
        ):
            self.assertIn("k8s-neutron-reports", create(AS_KUBELET, event))
        lab.eventually("the report of n2", lambda: lab.get(f"{EVENTS}/services-n2"))
        for change in ({"message": "?"}, {"reason": "Started"}, {"source": {"host": "n1"}}):
            # kubectl patch would first read the Event, which a kubelet may not.
            with self.assertRaisesRegex(LabError, "k8s-neutron-reports"):
                path = f"{EVENTS}/services-n2"
                kube_api.call("PATCH", path, change, user="system:node:n1", dryRun="All")

    @thorough
    def test_doctor_fails_while_the_daemons_account_can_read_all_pods(self):
        self.assertEqual("ok", verdicts()["other-pods"])
        account = "--serviceaccount=k8s-neutron:k8s-neutron-daemon"
        self.addCleanup(kubectl, "delete", "clusterrolebinding", "e2e-wide")
        kubectl("create", "clusterrolebinding", "e2e-wide", "--clusterrole=view", account)
        self.assertEqual("fail", verdicts()["other-pods"])

    @thorough
    def test_a_daemon_waits_until_the_kubelet_has_a_certificate_that_is_accepted(self):
        link = layout.on_disk("n1", CERTIFICATE)
        usual = link.readlink()
        stranger = Path(CERTIFICATE).with_name("stranger.pem")
        layout.on_disk("n1", str(stranger)).write_bytes(b"".join(self_signed("system:node:n1")))
        self.addCleanup(layout.on_disk("n1", str(stranger)).unlink)

        def point_at(target):
            link.with_name("next").symlink_to(target)
            link.with_name("next").replace(link)

        def await_obstacle(words):
            lab.eventually(words, lambda: words in str(lab.http("n1", 8090, "/ready")))

        self.stop("daemon-n1")
        self.stop("kubelet-n1")  # It would exit over such a certificate.
        self.addCleanup(point_at, usual)
        point_at(stranger.with_name("missing.pem"))
        (daemon,) = (service for service in product.SERVICES if service.name == "daemon-n1")
        daemon.launch()
        await_obstacle("Join this node")
        pid = process.pid("daemon-n1")
        point_at(stranger)
        await_obstacle("has renewed its certificate")
        point_at(usual)
        daemon.await_ready()
        lab.start("kubelet-n1")
        self.assert_reaches(self.pod("a", "n1").ready(), self.pod("b", "n2").ready().ip)
        self.assertEqual(pid, process.pid("daemon-n1"))
