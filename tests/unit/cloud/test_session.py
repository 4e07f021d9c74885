import itertools
import json
import socketserver
import threading
import unittest
from dataclasses import replace
from functools import partial
from unittest import mock

from k8s_neutron.cloud import login, pages
from k8s_neutron.cloud.limiter import Limiter
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import CloudError, Session
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.runtime.outcome import BadSetting, Outage, Problem
from tests.fakes import http
from tests.unit import samples

PASSWORD = {"auth_type": "v3password", "username": "u", "password": "hunter2", "project_id": "1"}
PASSWORD["user_domain_id"] = "default"


class _HangUp(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(10_000)


class SessionTest(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        self.neutron_reply = (200, {})
        self.paths = []
        self.url = http.serve(self, self.respond)
        endpoint = {"interface": "public", "url": f"{self.url}/networking/v2.0/", "region": "R"}
        token = {"expires_at": "2999-01-01T00:00:00Z", "project": {"id": "1", "name": "p"}}
        token["catalog"] = [
            {"type": "network", "endpoints": [endpoint]},
            {"type": "load-balancer", "endpoints": [{**endpoint, "url": f"{self.url}/lb/v2"}]},
        ]
        self.keystone_reply = (201, {"token": {**token, "methods": ["password"]}})

    def respond(self, request):
        self.paths.append(request.path)
        self.body, self.headers = request.body, request.headers
        return self.keystone_reply if request.path.startswith("/v3") else self.neutron_reply

    def session(self, limiter=None, **auth):
        auth = {**PASSWORD, "auth_url": f"{self.url}/v3", **auth}
        return Session(
            login.prepare(CloudSettings(auth={k: v for k, v in auth.items() if v})), limiter
        )

    def test_the_catalogs_url_may_or_may_not_have_a_version(self):
        self.session().neutron("GET", "ports", name="a&b")
        self.assertEqual("/networking/v2.0/ports?name=a%26b", self.paths[-1])

    def test_a_request_counts_as_open_until_its_answer(self):
        awaited = []

        def respond(request):
            awaited.append(session.open_requests.api_silent_for(0))
            return self.respond(request)

        url = http.serve(self, respond)
        self.keystone_reply[1]["token"]["catalog"][0]["endpoints"][0]["url"] = url
        session = self.session(auth_url=f"{url}/v3")
        session.neutron("GET", "ports")
        self.assertEqual(["Keystone", "Neutron"], awaited)
        self.assertIsNone(session.open_requests.api_silent_for(0))

    def test_an_overloaded_neutron_gets_fewer_requests_and_the_pause_that_it_asks_for(self):
        limiter = Limiter(8, timeout=0)
        session = self.session(limiter)
        for status, pause, size in ((503, "Fri, 01 Jan 2100 00:00:00 GMT", 4), (429, "30", 2)):
            self.neutron_reply = (status, {}, ("Retry-After", pause))
            self.assertRaisesRegex(Outage, str(status), session.neutron, "GET", "ports")
            self.assertEqual(size, limiter.window.size)
        self.paths.clear()
        self.assertRaisesRegex(Outage, "overloaded", session.neutron, "GET", "ports")
        self.assertEqual([], self.paths)

    def test_an_expired_token_is_replaced_and_the_request_sent_again(self):
        session, replies = self.session(), [(401, {}), (200, {"ports": []})]
        session._before_write = lambda: self.paths.append("asks")
        session.scope()
        self.paths.clear()
        usual = self.respond
        url = http.serve(self, lambda request: usual(request) and replies.pop(0))
        session._login = replace(session._login, endpoint=url)
        self.assertEqual({"ports": []}, session.neutron("POST", "ports", {}))
        self.assertEqual(
            ["asks", "/v2.0/ports", "/v3/auth/tokens", "asks", "/v2.0/ports"], self.paths
        )

    def test_an_answer_that_drips_for_ever_ends_by_its_deadline(self):
        for beginning in http.DRIPS:
            url = http.serve(self, partial(http.drip, beginning=beginning))
            for auth, api in (
                ({"auth_type": "none"}, "Neutron"),
                ({**PASSWORD, "auth_url": f"{url}/v3"}, "Keystone"),
            ):
                settings = CloudSettings(auth=auth, endpoint=url, timeout=0.2)
                session = Session(login.prepare(settings))
                self.assertRaisesRegex(Outage, f"{api} at", session.neutron, "GET", "ports")

    def test_only_a_routers_interface_gets_more_than_the_timeout(self):
        settings = CloudSettings(auth={"auth_type": "none"}, endpoint=self.url, timeout=7)
        prepared = login.prepare(settings)
        session, transport = Session(prepared), prepared.session.session
        with mock.patch.object(transport, "request", wraps=transport.request) as request:
            for action in ("add_router_interface", "remove_router_interface", "tags"):
                session.neutron("POST", f"routers/1/{action}", {})
        self.assertEqual([35, 35, 7], [call.kwargs["timeout"] for call in request.call_args_list])

    def test_no_write_is_sent_without_leave(self):
        def refuse():
            raise Outage("NoLease", "no leave")

        auth = {**PASSWORD, "auth_url": f"{self.url}/v3"}
        session = Session(login.prepare(CloudSettings(auth=auth)), Limiter(1, 1), refuse)
        for send, method in itertools.product(
            (session.neutron, session.octavia), ("PUT", "DELETE")
        ):
            self.assertRaisesRegex(Outage, "no leave", send, method, "x")
        session.neutron("GET", "ports")
        self.assertEqual(["/v3/auth/tokens", "/networking/v2.0/ports"], self.paths)

    def test_a_list_that_breaks_off_or_goes_in_a_circle_is_an_outage(self):
        def page(marker=None, **_):
            if marker == "gone":
                raise CloudError(404, "PortNotFound", "It has gone.")
            return {"ports": [], "ports_links": [{"rel": "next", "href": f"/?marker={following}"}]}

        for following in ("gone", "again"):  # noqa: B007
            self.assertRaises(Outage, pages.read_all, "Neutron", "port", page, {})

    def test_octavias_refusals_are_told_from_its_outages(self):
        octavia = Octavia(self.session(), "p")
        for status, message, reason in (
            (403, "Quota has been met for resources: Pool", "LoadBalancerQuotaExceeded"),
            (403, "Policy does not allow this request", "LoadBalancerForbidden"),
            (501, "Provider 'ovn' does not support it", "OctaviaRefused"),
            (500, "Provider 'ovn' reports error", "OctaviaUnavailable"),
        ):
            self.neutron_reply = (status, {"faultcode": "Client", "faultstring": message})
            with self.assertRaisesRegex(Problem, message) as raised:
                octavia.providers()
            self.assertEqual(reason, raised.exception.reason)
        self.assertEqual("/lb/v2.0/lbaas/providers?limit=500", self.paths[-1])
        self.assertEqual("close", self.headers["Connection"])
        self.neutron_reply = (404, b"<html>")
        self.assertRaises(BadSetting, octavia.load_balancer, "id")

    def test_a_domain_is_default_only_where_none_is_given(self):
        by_name = {"project_id": "", "user_domain_id": "", "project_name": "p"}
        for kind in ("password", "v3password"):
            self.session(auth_type=kind, user_domain_name="corp", **by_name).scope()
            auth = json.loads(self.body)["auth"]
            self.assertEqual({"name": "corp"}, auth["identity"]["password"]["user"]["domain"])
            self.assertEqual({"id": "default"}, auth["scope"]["project"]["domain"])

    def test_a_404_that_is_not_neutrons_does_not_mean_gone(self):
        self.neutron_reply = (404, b"<html>")
        self.assertRaisesRegex(BadSetting, "endpoint_override", self.session().neutron, "GET", "x")

    def test_a_tls_handshake_that_breaks_off_is_an_outage(self):
        server = self.enterContext(socketserver.TCPServer(("127.0.0.1", 0), _HangUp))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.shutdown)
        url = f"https://127.0.0.1:{server.server_address[1]}/v3"
        for kind in ("password", "v3password"):
            self.assertRaises(Outage, self.session(auth_type=kind, auth_url=url).scope)

    def test_neutrons_refusal_keeps_its_kind_and_words(self):
        self.neutron_reply = (409, {"NeutronError": {"type": "OverQuota", "message": "Too\nmany."}})
        with self.assertRaises(CloudError) as refusal:
            self.session().neutron("POST", "ports", {})
        self.assertEqual("OverQuota", refusal.exception.kind)
        self.assertEqual("Neutron answers 409: Too many.", str(refusal.exception))

    def test_what_neutrons_policy_hides_is_neither_gone_nor_a_wrong_url(self):
        self.neutron_reply = (404, {"type": "HTTPNotFound", "message": "Not found.", "detail": ""})
        with self.assertRaisesRegex(CloudError, "policy hides .*/ports/1.*restarted") as refusal:
            self.session().neutron("GET", "ports/1")
        self.assertEqual(403, refusal.exception.status)

    def test_the_null_with_which_neutron_confirms_a_tag_is_a_success(self):
        self.neutron_reply = (201, b"null")
        self.assertEqual({}, self.session().neutron("POST", "ports/id/tags"))

    def test_overload_silence_and_nonsense_are_outages(self):
        for self.neutron_reply in ((429, {}), (503, b"<html>"), (200, b"<html>"), None):
            self.assertRaises(Outage, self.session().neutron, "GET", "ports")
        for self.keystone_reply in ((503, b"<html>"), None):
            for kind in ("password", "v3password"):
                self.assertRaises(Outage, self.session(auth_type=kind).scope)

    def test_a_refused_login_is_a_wrong_setting(self):
        for self.keystone_reply in (
            (401, {"error": {"message": "No."}}),
            (404, b"<html>"),
            (200, {}),
        ):
            with self.assertRaisesRegex(BadSetting, r"^\[neutron\]") as refusal:
                self.session().scope()
            self.assertNotIn("hunter2", str(refusal.exception))

    def test_tls_is_verified_and_the_configured_authority_beats_the_environments(self):
        right, wrong = (http.certificate(samples.folder(self), name) for name in ("right", "wrong"))
        url = f"{http.serve(self, self.respond, right)}/v3"
        samples.environment(self, REQUESTS_CA_BUNDLE=wrong)
        auth = {**PASSWORD, "auth_url": url}
        for kind in ("password", "v3password"):
            session = Session(login.prepare(CloudSettings(auth={**auth, "auth_type": kind})))
            self.assertRaisesRegex(BadSetting, r"^\[neutron\] cafile", session.scope)
        trusting = Session(login.prepare(CloudSettings(auth=auth, ca_file=right)))
        self.assertEqual(("1", "p"), trusting.scope())

    def test_what_is_missing_is_named_before_any_request(self):
        for option, value in (
            ("auth_url", ""),
            ("auth_url", "keystone:5000"),
            ("auth_type", "pasword"),
            ("password", ""),
            ("username", ""),
        ):
            with self.assertRaisesRegex(BadSetting, rf"^\[neutron\] {option}: "):
                self.session(**{option: value})
        self.assertRaisesRegex(BadSetting, "clouds.yaml", login.prepare, CloudSettings())

    def test_clouds_yaml_is_read_from_where_the_environment_says(self):
        file = samples.folder(self) / "clouds.yaml"
        auth = {"auth_url": f"{self.url}/v3", **PASSWORD}
        file.write_text(
            json.dumps({"clouds": {"a": {"auth_type": auth.pop("auth_type"), "auth": auth}}})
        )
        samples.environment(self, OS_CLIENT_CONFIG_FILE=str(file))
        self.assertEqual(("1", "p"), Session(login.prepare(CloudSettings(cloud="a"))).scope())

    def test_a_named_clouds_file_needs_no_name_for_its_only_cloud(self):
        folder = samples.folder(self)
        file, auth = folder / "mine.yaml", {"auth_url": f"{self.url}/v3", **PASSWORD}
        entry = {"auth_type": auth.pop("auth_type"), "auth": auth, "cacert": "/missing"}
        samples.environment(self, OS_CLOUD="other", OS_CONTROLLER__WORKERS="2")
        named = {"clouds_file": str(file), "ca_file": http.certificate(folder, "ca")}
        file.write_text(json.dumps({"clouds": {"a": entry}}))
        self.assertEqual(("1", "p"), Session(login.prepare(CloudSettings(**named))).scope())
        file.write_text(json.dumps({"clouds": {"a": {}, "b": entry}}))
        self.assertRaisesRegex(BadSetting, "one of: a, b", login.prepare, CloudSettings(**named))
        self.assertEqual(("1", "p"), Session(login.prepare(CloudSettings("b", **named))).scope())

    def test_a_named_clouds_file_is_read_as_it_is_written(self):
        file = samples.folder(self) / "clouds.yaml"
        auth = f"auth_url: '{self.url}/v3', user_id: u, project_id: 1"
        for password, encoding in (("0123", "utf-8"), ("1.10", "utf-8-sig"), ("é", "utf-16")):
            entry = (
                f"{{auth_type: v3password, interface: , auth: {{{auth}, password: {password}}}}}"
            )
            file.write_text(f"clouds: {{a: {entry}}}", encoding)
            Session(login.prepare(CloudSettings(clouds_file=str(file)))).scope()
            self.assertIn(f'"password": {json.dumps(password)}', json.dumps(json.loads(self.body)))

    def test_a_malformed_clouds_file_is_not_taken_for_an_empty_one(self):
        file = samples.folder(self) / "clouds.yaml"
        for text, words in (
            ("clouds:\n\ta: {}", "line 2"),
            ("a: !hunter2", "line 1"),
            ("", "no ent"),
        ):
            file.write_text(text)
            with self.assertNoLogs(), self.assertRaisesRegex(BadSetting, words) as refusal:
                login.prepare(CloudSettings(clouds_file=str(file)))
            self.assertNotIn("hunter2", str(refusal.exception))

    def test_a_wrong_clouds_yaml_is_named_and_not_quoted(self):
        file = samples.folder(self) / "clouds.yaml"
        samples.environment(self, OS_CLIENT_CONFIG_FILE=str(file))
        auth = {"auth_url": f"{self.url}/v3", "user_id": "u", "project_id": "1"}
        for entries, words in (
            ("\n  a: b: hunter2\n", "valid YAML"),
            (json.dumps({"other": {}}), "not found"),
            (json.dumps({"a": {"auth": auth}}), "password"),
            (json.dumps({"a": {"auth": auth, "cert": "/missing"}}), "cert: cannot read"),
        ):
            file.write_text(f"clouds: {entries}")
            with self.assertRaisesRegex(BadSetting, rf"^\[neutron\] cloud.*{words}") as refusal:
                Session(login.prepare(CloudSettings(cloud="a"))).scope()
            self.assertNotIn("hunter2", str(refusal.exception))
