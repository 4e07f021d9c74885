"""The kubelet's login as a pod finds it: the node's files are under a temporary root."""

import json
import os
import ssl
import unittest
from unittest import mock

from k8s_neutron.cni.host_files import ROOT_VARIABLE
from k8s_neutron.cni.kubelet_credentials import USUAL_PLACES, KubeletCredentials
from k8s_neutron.kube.client import KubeClient, KubeError
from k8s_neutron.runtime.outcome import Outage
from tests.certificates import self_signed
from tests.fakes import http
from tests.fakes.clock import Clock
from tests.fakes.processes import add_process
from tests.unit import samples

KUBEADM, K3S, RKE2 = USUAL_PLACES
CURRENT = "/var/lib/kubelet/pki/kubelet-client-current.pem"
PAIRS = {name: self_signed(name) for name in ("first", "second", "third")}


class KubeletCredentialsTest(unittest.TestCase):
    def setUp(self):
        self.root, self.clock, self.refusals = samples.folder(self), Clock(), {}
        self.enterContext(mock.patch.dict(os.environ, {ROOT_VARIABLE: str(self.root)}))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(http.certificate(self.root, "ca.crt"))
        tls.load_verify_locations(cadata=b"".join(pair[0] for pair in PAIRS.values()).decode())
        tls.verify_mode = ssl.CERT_OPTIONAL
        self.url = http.serve(self, self.name_the_caller, tls=tls)

    def name_the_caller(self, request):
        peer = request.connection.getpeercert()
        name = peer["subject"][0][0][1] if peer else request.headers["Authorization"].split()[1]
        return self.refusals.get(name, 200), {"metadata": name, "message": "No"}

    def put(self, path, content):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def put_kubeconfig(self, path, user=None):
        """Without a user, the token is the file's own path."""
        cluster = {"server": self.url, "certificate-authority": "/ca.crt"}
        document = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": user or {"token": path}}],
        }
        return self.put(path, json.dumps(document).encode())

    def join(self):
        self.put_kubeconfig(KUBEADM, {"client-certificate": CURRENT, "client-key": CURRENT})

    def rotate(self, name):
        path = CURRENT.replace("current", name)
        link = self.put(path, b"".join(PAIRS[name])).with_name("kubelet-client-current.pem")
        link.unlink(missing_ok=True)
        link.symlink_to(path)

    def login(self, named=None):
        client = KubeClient(KubeletCredentials(named, self.clock))
        return lambda: client.get("/x")["metadata"]

    def test_it_waits_for_the_node_to_join_and_for_its_certificate(self):
        login = self.login()
        self.assertRaisesRegex(Outage, "no kubeconfig yet.*Join this node", login)
        self.join()
        self.assertRaisesRegex(Outage, "does not exist.*kubelet-client-current.pem", login)
        self.rotate("first")
        self.assertEqual("first", login())

    def test_a_rotation_is_followed_after_a_minute_or_a_refusal(self):
        self.join()
        self.rotate("first")
        login = self.login()
        self.assertEqual("first", login())
        self.rotate("second")
        self.clock.now += 61
        self.assertEqual("second", login())
        self.refusals["second"] = 401
        self.assertRaisesRegex(Outage, "has renewed its certificate", login)
        self.rotate("third")
        self.assertEqual("third", login())

    def test_the_old_certificate_serves_while_the_new_one_is_half_written(self):
        self.join()
        self.rotate("first")
        login = self.login()
        login()
        self.put(CURRENT.replace("current", "first"), PAIRS["second"][0])
        self.clock.now += 61
        self.assertEqual("first", login())
        self.assertRaisesRegex(Outage, "its certificate", self.login())

    def test_of_the_usual_places_the_newest_counts(self):
        for written_at, path in enumerate((RKE2, KUBEADM, K3S)):
            os.utime(self.put_kubeconfig(path), (written_at, written_at))
            self.assertEqual(path, self.login()())

    def test_the_option_comes_before_the_running_kubelet_and_that_before_the_usual_places(self):
        for path in ("/named", "/flag", KUBEADM):
            self.put_kubeconfig(path)
        add_process(self.root, 7, "/bin/kubelet", "--bootstrap-kubeconfig=/b", "--kubeconfig=/flag")
        self.assertEqual("/named", self.login("/named")())
        login = self.login()
        self.assertEqual("/flag", login())
        (self.root / "proc/7/cmdline").unlink()
        self.clock.now += 61
        self.assertEqual("/flag", login())

    def test_a_pods_or_a_users_process_does_not_pass_for_the_kubelet(self):
        for path in ("/other", KUBEADM):
            self.put_kubeconfig(path)
        for pid, where in enumerate(({"own_pids": True}, {"own_network": True}, {"uid": 1000})):
            add_process(self.root, pid, "kubelet", "--kubeconfig", "/other", **where)
        add_process(self.root, 8, "kubelet", "--kubeconfig", "--v=2")
        add_process(self.root, 9, "kubelet", "--kubeconfig=/only/in/its/container")
        self.assertEqual(KUBEADM, self.login()())

    @unittest.skipIf(os.geteuid(), "Only root can give a file away.")
    def test_a_file_of_another_user_is_refused(self):
        os.chown(self.put_kubeconfig(KUBEADM), 1000, 1000)
        self.assertRaisesRegex(Outage, "must belong to root", self.login())

    def test_a_relative_path_begins_at_the_kubeconfig(self):
        for name, content in zip(("a.crt", "a.key"), PAIRS["first"], strict=True):
            self.put(f"/etc/kubernetes/pki/{name}", content)
        self.put_kubeconfig(KUBEADM, {"client-certificate": "pki/a.crt", "client-key": "pki/a.key"})
        self.assertEqual("first", self.login()())

    def test_no_program_is_run(self):
        program = {"apiVersion": "v1", "command": "touch", "args": [str(self.root / "ran")]}
        self.put_kubeconfig(KUBEADM, {"exec": program})
        self.assertRaisesRegex(Outage, "through a program.*kubelet_kubeconfig", self.login())
        self.assertFalse((self.root / "ran").exists())

    def test_a_malformed_file_is_named_and_not_quoted(self):
        whole = self.put_kubeconfig(KUBEADM, {"token": "secret"}).read_bytes()
        cut = (whole[:size] for size in range(0, len(whole), 17))
        no_context = whole.replace(b'"current-context": "c"', b'"current-context": "secret"')
        for content in (*cut, no_context, b"\xff\x00secret", b"users: [secret]", b"[" * 2000):
            self.put(KUBEADM, content)
            with self.assertRaisesRegex(Outage, KUBEADM) as outage:
                self.login()()
            self.assertNotIn("secret", str(outage.exception))

    def test_a_forbidden_request_points_at_the_nodes_name(self):
        self.put_kubeconfig(KUBEADM)
        self.refusals[KUBEADM] = 403
        self.assertRaisesRegex(KubeError, f"{KUBEADM}.*node_name", self.login())
