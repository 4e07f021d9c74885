"""What the rest of Kubernetes and the nodes do: start pods, report them, and list endpoints."""

from dataclasses import dataclass

from k8s_neutron.kube.cluster import CONFIG_MAPS, PUBLIC_KEYS
from k8s_neutron.vif import annotation, signing
from tests.unit.harness.services import endpoint_slice


@dataclass
class Sandbox:
    port: str
    mac: str
    addresses: list
    report_at: float
    vlan: int | None
    extras: tuple  # Their interfaces, as they were built.


class Kubelets:
    def __init__(self, simulation):
        self._simulation = simulation
        self._checked = {}  # By UID, the annotation that was last looked at.
        self.sandboxes = {}  # By UID.

    def step(self):
        simulation = self._simulation
        pods = {pod["metadata"]["uid"]: pod for pod in simulation.objects("pods")}
        for uid in [
            known for known in self.sandboxes if known not in pods or has_ended(pods[known])
        ]:
            self._set_status(self.sandboxes.pop(uid).port, "DOWN")
        for uid, pod in pods.items():
            if not has_ended(pod):
                self._plug(uid, pod)
                self._report(pod, self.sandboxes.get(uid))
        owners = {
            owner["metadata"]["uid"]
            for k in ("nodes", "statefulsets")
            for owner in simulation.objects(k)
        }
        for path, body in list(simulation.kube.objects.items()):
            if any(
                reference["uid"] not in owners
                for reference in body["metadata"].get("ownerReferences", ())
            ):
                simulation.kube.delete(path)
        for service in simulation.objects("services"):
            self._list_endpoints(service["metadata"], service["spec"]["selector"])

    def _plug(self, uid, pod):
        simulation, text = (
            self._simulation,
            pod["metadata"]["annotations"].get("k8s-neutron.io/vif"),
        )
        if text == self._checked.get(uid):
            return
        keys = simulation.kube.objects.get(f"{CONFIG_MAPS}/{PUBLIC_KEYS}", {}).get("data", {})
        try:
            vif = annotation.verify(text, signing.decode_keys(keys), uid, pod["spec"]["nodeName"])
        except signing.Untrusted:
            return
        signed, sandbox = vif.primary, self.sandboxes.get(uid)
        addresses = [cidr.partition("/")[0] for cidr in signed.addresses]
        is_whole = sandbox or not any(extra.refusal for extra in vif.extras)
        if signed.port not in simulation.cloud.store["port"] or not is_whole:
            return
        self._checked[uid] = text
        if sandbox is None:
            delay = simulation.chance.choice((0, 0, 1, 8))
            parts = addresses, simulation.clock() + delay, signed.vlan, vif.interfaces[1:]
            self.sandboxes[uid] = Sandbox(signed.port, signed.mac, *parts)
            simulation.referee.check_start(pod["metadata"], self.sandboxes[uid])
        elif (sandbox.mac, sandbox.addresses) == (signed.mac, addresses):
            sandbox.port = signed.port
        self._set_status(self.sandboxes[uid].port, "ACTIVE")
        simulation.referee.check_traffic()

    def _report(self, pod, sandbox):
        if sandbox and not pod["status"] and self._simulation.clock() >= sandbox.report_at:
            self._simulation.put(
                "pods",
                pod | {"status": {"podIPs": [{"ip": address} for address in sandbox.addresses]}},
            )

    def _list_endpoints(self, metadata, selector):
        addresses = sorted(
            pod["status"]["podIPs"][0]["ip"]
            for pod in self._simulation.objects("pods")
            if pod["metadata"]["namespace"] == metadata["namespace"]
            and selector.items() <= pod["metadata"]["labels"].items()
            and pod["status"].get("podIPs")
            and not has_ended(pod)
        )
        wanted = endpoint_slice(metadata["name"], addresses, uid=metadata["uid"])
        wanted["metadata"]["namespace"] = metadata["namespace"]
        for endpoint in wanted["endpoints"]:
            endpoint["targetRef"] = {"kind": "Pod"}
        present = self._simulation.find("endpointslices", metadata["name"])
        if present is None or present["endpoints"] != wanted["endpoints"]:
            self._simulation.put("endpointslices", wanted)

    def _set_status(self, port_id, status):
        self._simulation.cloud.store["port"].get(port_id, {})["status"] = status


def has_ended(pod):
    return pod["status"].get("phase") == "Succeeded"
