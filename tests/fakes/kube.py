import json
import uuid
from functools import reduce
from operator import getitem

from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.network_attachment_definition import definition_path
from k8s_neutron.kube.pod import pod_path
from tests.fakes.copies import clone

CLUSTER = "11111111-2222-4333-8444-555555555555"


class FakeKube:
    """Objects by path. A watch returns what has happened so far, and ends."""

    def __init__(self):
        self.objects = {}
        self.history = []
        self.oldest_version = 0
        self.page = 3
        self.writes = 0
        self.service_ranges = {}  # By family. They show only in a refusal, as before 1.33.
        self.before_request = lambda method, path, query: None
        self.after_write = lambda method, path: None
        self.add("namespaces", "kube-system", uid=CLUSTER)
        self.add("namespaces", "default")
        for node in ("n1", "n2"):
            self.add("nodes", node)

    def add(self, collection, name, **metadata):
        metadata = {"name": name, "uid": str(uuid.uuid4()), **metadata}
        self.put(f"/api/v1/{collection}/{name}", {"metadata": metadata})
        return metadata["uid"]

    def add_pod(self, name, node="n1", annotations=None, namespace="default", **spec):
        metadata = {"namespace": namespace, "name": name, "uid": str(uuid.uuid4())}
        pod = {"metadata": {**metadata, "annotations": annotations or {}}, "status": {}}
        self.put(pod_path(namespace, name), {**pod, "spec": {"nodeName": node, **spec}})
        return metadata["uid"]

    def define(self, name, config, namespace="default", annotations=None):
        """A NetworkAttachmentDefinition."""
        metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
        text = config if isinstance(config, str) else json.dumps(config)
        self.put(definition_path(namespace, name), {"metadata": metadata, "spec": {"config": text}})

    def make_nested(self, name, address, provider_id=None):
        change = {
            "metadata": {"labels": {"k8s-neutron.io/vif-driver": "nested-vlan"}},
            "spec": {"providerID": provider_id},
            "status": {"addresses": [{"type": "InternalIP", "address": address}]},
        }
        self.patch(f"/api/v1/nodes/{name}", change)

    def pod(self, name, namespace="default"):
        return self.objects[pod_path(namespace, name)]

    def change_pod(self, name, change):
        self.put(pod_path("default", name), _merged(self.pod(name), change))

    def delete_pod(self, name, namespace="default"):
        self.delete(pod_path(namespace, name))

    def put(self, path, body):
        self.objects[path] = self._record(
            path, "MODIFIED" if path in self.objects else "ADDED", body
        )

    def delete(self, path):
        self._record(path, "DELETED", self.objects.pop(path))

    def forget_history(self):
        self.oldest_version = len(self.history)

    def get(self, path, query=None):
        self.before_request("GET", path, query or {})
        if query is None:
            if path not in self.objects:
                raise KubeError(404, "not found")
            return clone(self.objects[path])
        items = [body for at, body in self.objects.items() if _selects(path, query, at, body)]
        start = int(query.get("continue", 0))
        end = start + min(int(query["limit"]), self.page)
        metadata = {"resourceVersion": str(len(self.history))}
        metadata["continue"] = str(end) if end < len(items) else ""
        return {"items": clone(items[start:end]), "metadata": metadata}

    def create(self, path, body):
        self.before_request("POST", path, {})
        if path.endswith("/services?dryRun=All"):
            cidr = self.service_ranges.get(body["spec"]["ipFamilies"][0])
            raise KubeError(422, f"The range of valid IPs is {cidr}." if cidr else "not configured")
        self.writes += 1
        path = f"{path}/{body['metadata']['name']}"
        if path in self.objects:
            raise KubeError(409, "exists")
        self.put(path, _merged({"metadata": {"uid": str(uuid.uuid4())}}, body))
        return self._reply("POST", path)

    def patch(self, path, change):
        self.before_request("PATCH", path, {})
        path = path.removesuffix("/status")
        self.writes += 1
        if path not in self.objects:
            raise KubeError(404, "not found")
        merged = _merged(self.objects[path], change)
        if merged["metadata"].get("uid") != self.objects[path]["metadata"].get("uid"):
            raise KubeError(422, "metadata.uid: field is immutable")
        versions = {body["metadata"]["resourceVersion"] for body in (merged, self.objects[path])}
        if len(versions) > 1:
            raise KubeError(409, "the object has been modified")
        self.put(path, merged)
        return self._reply("PATCH", path)

    def _reply(self, method, path):
        reply = clone(self.objects[path])
        self.after_write(method, path)
        return reply

    def watch(self, path, query, seconds):
        self.before_request("WATCH", path, query)
        since = int(query["resourceVersion"])
        if since < self.oldest_version:
            yield {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
            return
        for at, kind, body in self.history[since:]:
            if _selects(path, query, at, body):
                yield {"type": kind, "object": clone(body)}
        if query.get("allowWatchBookmarks") == "true":
            now = {"resourceVersion": str(len(self.history))}
            yield {"type": "BOOKMARK", "object": {"metadata": now}}

    def _record(self, path, kind, body):
        body = _merged(clone(body), {"metadata": {"resourceVersion": str(len(self.history) + 1)}})
        self.history.append((path, kind, body))
        return body


def _selects(collection, query, path, body):
    if path.split("/")[-2] != collection.split("/")[-1]:
        return False
    if "/namespaces/" in collection and not path.startswith(collection):
        return False
    label = query.get("labelSelector")
    if label and label not in body["metadata"].get("labels", ()):
        return False
    terms = (term.split("=") for term in query.get("fieldSelector", "").split(",") if term)
    return all(reduce(getitem, field.split("."), body) == wanted for field, wanted in terms)


def _merged(original, change):
    if not isinstance(change, dict):
        return change
    merged = dict(original) if isinstance(original, dict) else {}
    for key, value in change.items():
        merged[key] = _merged(merged.get(key), value)
    return {key: value for key, value in merged.items() if value is not None}
