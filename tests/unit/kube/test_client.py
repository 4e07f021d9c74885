import json
import threading
import unittest
from functools import partial

from k8s_neutron.config.settings import KubeSettings
from k8s_neutron.kube.access import Access
from k8s_neutron.kube.client import KubeClient, KubeError
from k8s_neutron.runtime.outcome import BadSetting, Outage
from tests.unit import samples
from tests.unit.fakes import http
from tests.unit.fakes.clock import Clock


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
        return KubeClient(Access(settings), **options)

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
            client = KubeClient(Access(settings, clock))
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
            self.assertEqual(server, Access(KubeSettings(token_file="")).route().server)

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
                Access(KubeSettings(**settings))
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
        client = KubeClient(Access(settings, clock))
        for seconds, expected in ((0, Outage), (14, Outage), (1, KubeError)):
            clock.now += seconds
            self.assertRaises(expected, client.get, "/x")

    def test_an_answer_that_drips_for_ever_ends_by_its_deadline(self):
        for beginning in http.DRIPS:
            client = self.client(partial(http.drip, beginning=beginning), answer_seconds=0.2)
            self.assertRaisesRegex(Outage, "ReadTimeout", client.get, "/x")

    def test_no_write_is_sent_without_leave(self):
        def refuse():
            raise Outage("NoLease", "no leave")

        methods = []
        client = self.client(
            lambda e: methods.append(e.command) or echo_token(e), before_write=refuse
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
