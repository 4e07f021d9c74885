import uuid

from k8s_neutron.cloud.session import CloudError


class FakeQos:
    """That part of FakeNeutron."""

    has_qos = may_write_qos = True

    def answer_qos(self, method, rest, body, query):
        if not self.has_qos:
            raise CloudError(404, "HTTPNotFound", "The resource could not be found.")
        if method != "GET" and not self.may_write_qos:
            raise CloudError(403, "PolicyNotAuthorized", "forbidden")
        if not rest and body:
            return {"policy": self.add("policy", rules=[], **body["policy"])}
        if not rest:
            return self._page("policy", query)
        policy = self._require("policy", rest[0])
        if rest[1:] == ["tags"]:
            policy.update(body)
        elif method == "POST":
            rule = {"id": str(uuid.uuid4()), "type": "bandwidth_limit"}
            rule |= body["bandwidth_limit_rule"]
            if any(other["direction"] == rule["direction"] for other in policy["rules"]):
                raise CloudError(409, "QoSRulesConflict", "it has one")
            policy["rules"].append(rule)
        elif rest[1:]:
            policy["rules"] = [kept for kept in policy["rules"] if kept["id"] != rest[2]]
        elif self.all("port", qos_policy_id=policy["id"]):
            raise CloudError(409, "QosPolicyInUse", "in use")
        else:
            del self.store["policy"][policy["id"]]
        return {}

    def limits_of(self, port):
        policy = self.store["policy"].get(port.get("qos_policy_id"), {"rules": ()})
        return {rule["direction"]: rule["max_kbps"] for rule in policy["rules"]}
