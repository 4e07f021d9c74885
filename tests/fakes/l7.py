import re
import uuid

from k8s_neutron.cloud.session import CloudError


class FakeL7:
    """That part of FakeOctavia. Here a change is in force at once."""

    def answer_l7(self, method, rest, body):
        if method == "GET" and not rest:
            return {"l7policies": self._numbered()}
        if not rest:
            fields = body["l7policy"]
            listener = self._require("listeners", fields["listener_id"])
            self._begin_l7(listener, fields)
            return {"l7policy": self._add_policy(listener, fields)}
        policy = self._require("l7policies", rest[0])
        if method == "GET" and not rest[1:]:
            siblings = self.store["listeners"][policy["listener_id"]]["l7policies"]
            return {"l7policy": {**policy, "position": siblings.index({"id": policy["id"]}) + 1}}
        if method == "GET":
            return {"rules": policy["rules"]}
        listener = self.store["listeners"][policy["listener_id"]]
        self._begin_l7(listener, (body or {}).get("l7policy", {}))
        if method == "POST":
            policy["rules"].append(_rule(body["rule"]))
        elif method == "PUT":
            policy.update({"redirect_pool_id": None, "redirect_prefix": None, **body["l7policy"]})
        else:
            listener["l7policies"].remove({"id": policy["id"]})
            del self.store["l7policies"][policy["id"]]
        return {}

    def route(self, listener, host, path):
        """As HAProxy does: a pool's name, a URL, or a status."""
        policies = (self.store["l7policies"][link["id"]] for link in listener["l7policies"])
        fitting = [policy for policy in policies if _fits(policy, host, path)]
        if any(policy["action"] == "REJECT" for policy in fitting):
            return 403
        for prefix in filter(None, (policy.get("redirect_prefix") for policy in fitting)):
            return prefix + path
        pool_id = fitting[0]["redirect_pool_id"] if fitting else listener["default_pool_id"]
        return self.store["pools"][pool_id]["name"] if pool_id else 503

    def _begin_l7(self, listener, fields):
        if fields.get("redirect_pool_id"):
            self._require("pools", fields["redirect_pool_id"])
        self._begin(self.store["loadbalancers"][listener["loadbalancers"][0]["id"]], lambda: None)

    def _add_policy(self, listener, fields):
        rules = [_rule(rule) for rule in fields.get("rules", ())]
        own = {"listener_id": listener["id"], "provisioning_status": "ACTIVE", "rules": rules}
        policy = self._part("l7policies", listener["loadbalancers"][0], fields | own)
        listener["l7policies"].insert(fields["position"] - 1, {"id": policy["id"]})
        return policy

    def _numbered(self):
        return [
            {**self.store["l7policies"][link["id"]], "position": position}
            for listener in self.store["listeners"].values()
            for position, link in enumerate(listener["l7policies"], start=1)
        ]


def _rule(fields):
    if len(fields["value"]) > 255 or re.search(r"\s", fields["value"]):
        raise CloudError(400, "", "invalid value", "Octavia")
    return {**fields, "id": str(uuid.uuid4()), "provisioning_status": "ACTIVE"}


def _fits(policy, host, path):
    def holds(rule):
        assert rule["compare_type"] == "REGEX"
        text, flags = (path, 0) if rule["type"] == "PATH" else (host, re.IGNORECASE)
        return bool(re.search(rule["value"], text, flags)) != rule["invert"]

    is_in_force = policy.get("admin_state_up", True) and policy["rules"]
    return is_in_force and all(map(holds, policy["rules"]))
