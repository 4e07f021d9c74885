import json
import threading
import unittest
from functools import partial
from ipaddress import ip_address
from unittest import mock

from cryptography import x509

from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.kube.client import KubeClient, KubeError
from k8s_neutron.kube.credentials import Credentials
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import PODS_BY_IDENTITY
from k8s_neutron.runtime import backoff
from k8s_neutron.runtime.outcome import BadSetting, Outage
from tests import certificates
from tests.fakes import http
from tests.fakes.clock import Clock
from tests.unit import samples

LOOPBACK = ip_address("127.0.0.1")


def echo_token(request):
    token = request.headers["Authorization"]
    return (401, {}) if token == "Bearer expired" else (200, {"metadata": token})


def stream(request, *chunks):
    request.send_response(200)
    request.send_header("Transfer-Encoding", "chunked")
    request.end_headers()
    for chunk in chunks:
        request.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


class ClientTest(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        self.folder = samples.folder(self)
        self.token = self.folder / "token"
        self.token.write_text("first\r\n")

    def client(self, respond, **options):
        settings = KubeSettings(api_root=http.serve(self, respond), token_file=str(self.token))
        return KubeClient(Credentials(settings), **options)

    def kubeconfig(self, url):
        context = {"name": "c", "context": {"cluster": "k", "user": "u"}}
        document = {
            "current-context": "c",
            "contexts": [context],
            "clusters": [{"name": "k", "cluster": {"server": url}}],
            "users": [{"name": "u", "user": {"tokenFile": str(self.token)}}],
        }
        (self.folder / "kubeconfig").write_text(json.dumps(document))
        return str(self.folder / "kubeconfig")

    def test_a_replaced_token_is_used_after_a_refusal_or_a_minute(self):
        url, clock = http.serve(self, echo_token), Clock()
        for settings in (
            KubeSettings(api_root=url, token_file=str(self.token)),
            KubeSettings(kubeconfig=self.kubeconfig(url)),
        ):
            self.token.write_text("expired\n")
            client = KubeClient(Credentials(settings, clock))
            self.token.write_text("second\n")
            self.assertEqual({"metadata": "Bearer second"}, client.get("/x"))
            self.token.write_text("third\n")
            clock.now += 61
            self.assertEqual({"metadata": "Bearer third"}, client.get("/x"))

    def test_the_server_is_found_in_the_environment(self):
        for variables, server in (
            ({"K8S_API": "https://api.invalid:1/"}, "https://api.invalid:1"),
            ({"KUBERNETES_SERVICE_HOST": "fd00::1"}, "https://[fd00::1]:443"),
            ({"KUBECONFIG": self.kubeconfig("https://k.invalid")}, "https://k.invalid"),
        ):
            samples.environment(self, **variables)
            self.assertEqual(server, Credentials(KubeSettings(token_file="")).endpoint().server)

    def test_wrong_settings_name_their_option_and_quote_no_secret(self):
        (self.folder / "junk").write_text("a: b: hunter2\nhunter2")
        junk, root = str(self.folder / "junk"), {"api_root": "https://api.invalid"}
        for option, settings in (
            ("api_root", {}),
            ("api_root", {"api_root": "api.invalid:6443"}),
            ("api_root", {"api_root": "https://me:hunter2@api.invalid"}),
            ("kubeconfig", {"kubeconfig": junk}),
            ("token_file", {**root, "token_file": junk}),
            ("token_file", {**root, "token_file": "/missing"}),
            ("ssl_ca_crt_file", {**root, "ca_file": junk}),
            ("ssl_client_crt_file", {**root, "client_certificate": junk}),
        ):
            with self.assertRaisesRegex(BadSetting, rf"^\[kubernetes\] {option}") as refusal:
                Credentials(KubeSettings(**settings))
            self.assertNotIn("hunter2", str(refusal.exception))

    def test_overload_and_nonsense_are_outages_and_refusals_are_not(self):
        for reply, expected in (
            ((429, {}), Outage),
            ((503, b"<html>"), Outage),
            ((200, b"<html>"), Outage),
            ((200, b"\xff\xfe\xfa"), Outage),
            (None, Outage),
            ((200, {"another": "service"}), BadSetting),
            ((404, b"<html>"), BadSetting),
            ((403, {"message": "no"}), KubeError),
        ):
            self.assertRaises(expected, self.client(lambda request, reply=reply: reply).get, "/x")

    def test_a_refusal_just_after_a_silence_is_an_outage_since_roles_are_read_late(self):
        replies, clock = [None, *[(403, {"message": "no"})] * 2], Clock()
        settings = KubeSettings(api_root=http.serve(self, lambda request: replies.pop(0)))
        client = KubeClient(Credentials(settings, clock))
        for seconds, expected in ((0, Outage), (14, Outage), (1, KubeError)):
            clock.now += seconds
            self.assertRaises(expected, client.get, "/x")

    def test_an_answer_that_drips_for_ever_ends_by_its_deadline(self):
        for beginning in http.DRIPS:
            client = self.client(partial(http.drip, beginning=beginning), answer_seconds=0.2)
            self.assertRaisesRegex(Outage, "ReadTimeout", client.get, "/x")

    def test_retry_after_is_waited_for_within_reason(self):
        for header, least, most in (("7", 7, 10), ("99999", 60, 80), ("soon", 0, 0.25)):
            client = self.client(lambda _, header=header: (429, {}, ("Retry-After", header)))
            with self.assertRaises(Outage) as outage:
                client.get("/x")
            self.assertTrue(least <= backoff.after_failure(1, outage.exception, longest=3) <= most)

    def secure_client(self, authority, certificate):
        (self.folder / "ca").write_bytes(authority)
        (self.folder / "server").write_bytes(certificate)
        url = http.serve(self, echo_token, self.folder / "server")
        files = {"token_file": str(self.token), "ca_file": str(self.folder / "ca")}
        return KubeClient(Credentials(KubeSettings(api_root=url, **files)))

    def test_an_older_clusters_authority_is_accepted_where_python_is_strict(self):
        with mock.patch("urllib3.util.ssl_.sys", version_info=(3, 13)):
            client = self.secure_client(*certificates.without_key_identifiers(LOOPBACK))
            self.assertEqual({"metadata": "Bearer first"}, client.get("/x"))

    def test_a_certificate_that_cannot_be_verified_is_refused_with_its_own_fix(self):
        make, right = certificates.self_signed, x509.IPAddress(LOOPBACK)
        for fix, served, authority in (
            ("ssl_ca_crt_file.*Name the authority", make("a", right), make("b", right)),
            ("api_root.*a name or an address", make("a"), None),
            ("renew", make("a", right, last_year=2021), None),
        ):
            client = self.secure_client((authority or served)[0], b"".join(served))
            self.assertRaisesRegex(BadSetting, fix, client.get, "/x")

    def test_a_deeply_nested_pod_is_read_and_stops_neither_list_nor_watch(self):
        def pod(name, depth):
            fields = b'{"f:\xff":' * depth + b"{}" + b"}" * depth
            metadata = {"managedFields": [{"fieldsV1": 0}], "name": name, "uid": name}
            metadata |= {"namespace": "default", "resourceVersion": "2"}
            plain = json.dumps({"metadata": metadata, "spec": {}}).encode()
            return plain.replace(b'"fieldsV1": 0', b'"fieldsV1":' + fields)

        def respond(request):
            if "watch" not in request.path:
                return 200, b'{"metadata":{"resourceVersion":"1"},"items":[%s]}' % pod("a", 9990)
            lines = (
                b'{"type":"ADDED","object":%s}\n' % body for body in (pod("b", 1100), pod("c", 1))
            )
            stream(request, *lines, b"")

        informer = Informer(self.client(respond), PODS_BY_IDENTITY)
        informer.catch_up()
        self.assertEqual(list("abc"), list(informer.snapshot()))

    def test_no_write_is_sent_without_leave(self):
        def refuse():
            raise Outage("NoLease", "no leave")

        methods = []
        client = self.client(
            lambda request: methods.append(request.command) or echo_token(request),
            before_write=refuse,
        )
        client.get("/x")
        for write in (client.create, client.patch):
            self.assertRaisesRegex(Outage, "no leave", write, "/x", {})
        self.assertEqual(["GET"], methods)

    def test_watch_events_may_be_split_anywhere(self):
        client = self.client(lambda request: stream(request, b'{"a"', b':1}\n{"b":2}', b"\n", b""))
        self.assertEqual([{"a": 1}, {"b": 2}], list(client.watch("/x", {}, 30)))

    def test_a_watch_that_goes_silent_ends_by_our_own_deadline(self):
        ended = threading.Event()
        self.addCleanup(ended.set)

        def hang(request):
            stream(request)
            ended.wait(120)

        self.assertRaises(Outage, list, self.client(hang, watch_grace=0.1).watch("/x", {}, 0))
