"""The client for Octavia's API."""

import re
from functools import partial
from typing import Any, Protocol

from k8s_neutron.cloud import pages
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_FULL_QUOTA = re.compile(r"for resources: ([\w ]+)")  # As in "Load Balancer" or "Pool".


class OctaviaTransport(Protocol):
    """The part of a Session that sends requests to Octavia."""

    def octavia(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json: ...


class Octavia:
    """Sends requests to Octavia, and explains a refusal for lack of quota or of a role."""

    def __init__(self, transport: OctaviaTransport, project_name: str) -> None:
        self._transport = transport
        self._project_name = project_name

    def search(self, path: str, /, **filters: Any) -> list[Json]:
        kind = path.rpartition("/")[2].replace("policies", "policy").removesuffix("s")
        return pages.read_all("Octavia", kind, partial(self.send, "GET", path), filters)

    def providers(self) -> list[str]:
        return [provider["name"] for provider in self.search("providers")]

    def load_balancer(self, load_balancer_id: str) -> Json | None:
        """Return the load balancer, None if it does not exist, or {} if the user may not see it."""
        try:
            answer = self._transport.octavia("GET", f"loadbalancers/{load_balancer_id}")
        except CloudError as error:
            return None if error.status == 404 else {}
        return dict(answer["loadbalancer"])

    def send(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        try:
            return self._transport.octavia(method, path, body, **query)
        except CloudError as error:
            if error.status != 403:
                raise
            if "Quota" in str(error):
                named = _FULL_QUOTA.search(str(error))
                flag = f"--{named[1].replace(' ', '').lower()} N " if named else ""
                fix = f"Raise it: openstack loadbalancer quota set {flag}{self._project_name}"
                raise Problem(Reason.LOAD_BALANCER_QUOTA_EXCEEDED, f"{error} {fix}") from None
            fix = "Give the controller's user the role load-balancer_member in its project."
            raise Problem(Reason.LOAD_BALANCER_FORBIDDEN, f"{error} {fix}") from None
