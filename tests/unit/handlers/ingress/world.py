"""A cluster with our IngressClass, and the headless Services a, b and c."""

import uuid

from k8s_neutron.kube.ingress import ingress_path
from tests import certificates
from tests.unit.handlers.service.world import ServiceWorld

CLASSES = "/apis/networking.k8s.io/v1/ingressclasses"
OURS = "k8s-neutron.io/ingress"


class IngressWorld(ServiceWorld):
    def furnish(self):
        self.put_class("k8s-neutron", OURS)
        for number, name in enumerate("abc", start=7):
            self.add_service(name, [f"10.0.0.{number}"], addresses=["None"])
        return super().furnish()

    def put_class(self, name, controller, is_default=False):
        marks = {"ingressclass.kubernetes.io/is-default-class": str(is_default).lower()}
        metadata = {"name": name, "annotations": marks}
        self.kube.put(
            f"{CLASSES}/{name}", {"metadata": metadata, "spec": {"controller": controller}}
        )

    def put_ingress(self, spec, name="web", annotations=None):
        """It keeps its UID and its status."""
        path = ingress_path("default", name)
        found = self.kube.objects.get(path, {"metadata": {"uid": str(uuid.uuid4())}})
        metadata = {"namespace": "default", "name": name, "uid": found["metadata"]["uid"]}
        metadata["annotations"] = annotations or {}
        self.kube.put(path, found | {"metadata": metadata, "spec": spec})
        return metadata["uid"]

    def delete_ingress(self, name="web"):
        self.kube.delete(ingress_path("default", name))

    def put_secret(self, name, data=None):
        data = data or certificates.secret_data(*certificates.self_signed(name))
        self.kube.put(
            f"/api/v1/namespaces/default/secrets/{name}", {"metadata": {"name": name}, "data": data}
        )

    def shown(self, name="web"):
        status = self.kube.objects[ingress_path("default", name)].get("status", {})
        return [each["ip"] for each in status.get("loadBalancer", {}).get("ingress", ())]

    def listener(self, port=80):
        listeners = self.octavia.store["listeners"].values()
        return next((each for each in listeners if each["protocol_port"] == port), None)

    def outcome(self, host="any", path="/", port=80):
        """The name of a Service, a URL, a status, or None if nothing listens."""
        found = (listener := self.listener(port)) and self.octavia.route(listener, host, path)
        is_pool = str(found).startswith("default/")
        return found.removeprefix("default/").partition(":")[0] if is_pool else found

    def pool_members(self):
        pools = self.octavia.store["pools"].values()
        return {
            e["name"]: {(m["address"], m["protocol_port"]) for m in e["members"]} for e in pools
        }

    def leavings(self):
        return [*self.octavia.balancers, *self.cloud.all("floatingip"), *self.barbican.secrets]

    def told(self, reason, name="web"):
        return self.said("Ingress", name, reason) or ""
