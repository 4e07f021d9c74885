from k8s_neutron.cloud.session import CloudError

LOGGING_EXTENSIONS = ["logging", "security-groups-default-statefulness"]


class FakeLogs:
    """That part of FakeNeutron. As in the real one, the policy hides logs without an error."""

    may_create_logs = may_read_logs = True

    def answer_logs(self, method, rest, body, query, login):
        if "logging" not in self.extensions:
            raise CloudError(404, "HTTPNotFound", "The resource could not be found.")
        if method == "GET":
            return self._page("log", query, login) if self.may_read_logs else {"logs": []}
        if not self.may_create_logs:
            raise CloudError(403, "PolicyNotAuthorized", "forbidden")
        if method == "POST":
            self._require("security_group", body["log"]["resource_id"])
            return {"log": self.add("log", enabled=True, **body["log"])}
        del self.store["log"][self._require("log", rest[0])["id"]]
        return {}

    def delete_logs_of(self, resource_id):
        for log in self.all("log", resource_id=resource_id, enabled=True):
            del self.store["log"][log["id"]]

    def logged_ports(self):
        """The names of the ports at which OVN would log drops."""
        group_ids = {log["resource_id"] for log in self.all("log", enabled=True, event="DROP")}
        return {port["name"] for port in self.ports if group_ids & {*port["security_groups"]}}
