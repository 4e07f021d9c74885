import json
import unittest

from k8s_neutron.cloud import login
from k8s_neutron.cloud.project_logins import ApplicationCredential, KeystoneLogins
from k8s_neutron.cloud.session import ProjectUnavailable, Session
from k8s_neutron.config.cloud import CloudSettings
from tests.fakes import http
from tests.unit import samples

PASSWORD = {"auth_type": "v3password", "username": "u", "password": "p", "project_id": "own"}
PASSWORD["user_domain_id"] = "default"
CREDENTIAL = {"auth_type": "v3applicationcredential", "application_credential_secret": "s"}
CREDENTIAL["application_credential_id"] = "own"


class ProjectLoginsTest(unittest.TestCase):
    """Here a credential's id is that of its project, and only own, red and blue exist."""

    def setUp(self):
        samples.environment(self)
        self.logins = []
        self.credential_ids = {}
        self.url = http.serve(self, self.respond)

    def respond(self, request):
        if not request.path.startswith("/v3"):
            return 200, {}
        if not request.body:
            return 200, {"version": {"id": "v3.14", "status": "stable", "links": self.links}}
        auth = json.loads(request.body)["auth"]
        (method,) = auth["identity"]["methods"]
        is_credential = method == "application_credential"
        project = (
            auth["identity"][method]["id"] if is_credential else auth["scope"]["project"]["id"]
        )
        self.logins.append((method, project))
        if project not in ("own", "red", "blue"):
            return 401, {}
        endpoint = {"interface": "public", "url": f"{self.url}/networking/v2.0/", "region": "R"}
        token = {"expires_at": "2999-01-01T00:00:00Z", "methods": [method]}
        token["project"] = {"id": project, "name": project}
        token["catalog"] = [{"type": "network", "endpoints": [endpoint]}]
        if is_credential:
            token["application_credential"] = {"id": project}
        return 201, {"token": token}

    @property
    def links(self):
        return [{"rel": "self", "href": f"{self.url}/v3"}]

    def session_in(self, project, auth):
        own = Session(login.prepare(CloudSettings(auth={**auth, "auth_url": f"{self.url}/v3"})))

        def credential_of(project_id, name):
            return ApplicationCredential(self.credential_ids[project_id], "secret")

        return KeystoneLogins(own, credential_of).open(project, project)

    def test_a_password_is_sent_once_and_its_token_exchanged(self):
        self.session_in("red", PASSWORD).neutron("GET", "ports")
        self.assertEqual([("password", "own"), ("token", "red")], self.logins)

    def test_a_refused_login_is_not_repeated_for_each_request(self):
        session = self.session_in("gone", PASSWORD)
        for _ in range(5):
            with self.assertRaisesRegex(ProjectUnavailable, "refuses .* project gone"):
                session.neutron("GET", "ports")
        self.assertEqual(1, self.logins.count(("token", "gone")))

    def test_an_application_credential_serves_only_the_project_that_it_is_of(self):
        self.credential_ids = {"red": "red", "blue": "red"}
        self.session_in("red", CREDENTIAL).neutron("GET", "ports")
        self.assertEqual(("application_credential", "red"), self.logins[-1])
        with self.assertRaisesRegex(ProjectUnavailable, "belongs to another project"):
            self.session_in("blue", CREDENTIAL).neutron("GET", "ports")
