import uuid

from k8s_neutron.cloud.session import CloudError
from tests.fakes.projects import PROJECT


class FakeBarbican:
    """It ignores the filter on names."""

    def __init__(self):
        self.is_in_catalog = False
        self.secrets = {}
        self.requests = []
        self.before_request = self.after_request = lambda method, path: None

    def has_barbican(self):
        return self.is_in_catalog

    def barbican(self, method, path, body=None, login=PROJECT, **query):
        assert self.is_in_catalog
        self.before_request(method, path)
        self.requests.append((method, path))
        answer = self._answer(method, path.partition("/")[2], body, query, login)
        self.after_request(method, path)
        return answer

    def _answer(self, method, key, body, query, login):
        if method == "POST":
            key = str(uuid.uuid4())
            self.secrets[key] = {
                **body,
                "project_id": login,
                "secret_ref": f"https://barbican/v1/secrets/{key}",
            }
            return {"secret_ref": self.secrets[key]["secret_ref"]}
        if not key:
            rest = [each for each in self.secrets.values() if each["project_id"] == login][
                query["offset"] :
            ]
            return {"secrets": rest[: query["limit"]], "next": bool(rest[query["limit"] :])}
        if self.secrets.get(key, {}).get("project_id") != login:
            raise CloudError(404, "", "not found", "Barbican")
        return self.secrets.pop(key) if method == "DELETE" else self.secrets[key]
