"""Services, their EndpointSlices and their load balancers."""

import uuid

from k8s_neutron.kube.service import service_path

LONG = 30  # Any change is through after this many seconds.
PORTS = [("TCP", 80), ("UDP", 80), ("UDP", 53)]
TARGETS = [(f"{protocol}{number}", protocol, number + 1) for protocol, number in PORTS]


def service_manifest(name, addresses=("10.96.0.5",), ports=(80,), annotations=None, **spec):
    """Return a Service. A port is a number, or a protocol and a number."""
    pairs = (("TCP", port) if isinstance(port, int) else port for port in ports)
    spec["ports"] = [
        {"name": f"{protocol}{number}", "protocol": protocol, "port": number}
        for protocol, number in pairs
    ]
    metadata = {"namespace": "default", "name": name, "uid": str(uuid.uuid4())}
    metadata["annotations"] = annotations or {}
    return {"metadata": metadata, "spec": {"clusterIPs": list(addresses), **spec}}


def endpoint_slice(name, endpoints, ports=(("TCP80", "TCP", 8080),), uid=None):
    """Return an EndpointSlice. An endpoint is an address, or an address and its conditions."""
    pairs = [(endpoint, {}) if isinstance(endpoint, str) else endpoint for endpoint in endpoints]
    labels = {"kubernetes.io/service-name": name}
    return {
        "metadata": {"namespace": "default", "name": name, "uid": uid or name, "labels": labels},
        "addressType": "IPv6" if pairs and ":" in pairs[0][0] else "IPv4",
        "ports": [dict(zip(("name", "protocol", "port"), port, strict=True)) for port in ports],
        "endpoints": [{"addresses": [address], "conditions": state} for address, state in pairs],
    }


def add_service(harness, name="web", endpoints=("10.0.0.7",), **more):
    """Add a Service with its EndpointSlice, and return its UID."""
    service = service_manifest(name, **more)
    harness.kube.put(service_path("default", name), service)
    set_endpoints(harness, name, endpoints)
    return service["metadata"]["uid"]


def change_service(harness, name="web", annotations=None, **spec):
    change = {"metadata": {"annotations": annotations or {}}, "spec": spec}
    harness.kube.patch(service_path("default", name), change)


def delete_service(harness, name="web"):
    harness.kube.delete(service_path("default", name))


def set_endpoints(harness, name, endpoints, **more):
    path = f"/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/{name}"
    harness.kube.put(path, endpoint_slice(name, endpoints, **more))


def members_of(harness, address="10.96.0.5", protocol="TCP", number=80):
    """Return the addresses that this listener sends to, or None if nothing listens."""
    members = harness.octavia.traffic().get((address, protocol, number))
    return None if members is None else {member for member, _ in members}


def status_ingress(harness, name="web"):
    """Return status.loadBalancer.ingress of a Service."""
    status = harness.kube.objects[service_path("default", name)].get("status", {})
    return status.get("loadBalancer", {}).get("ingress", [])


def vip_ports(harness):
    return [port for port in harness.cloud.ports if "-lb-" in port["name"]]


def service_groups(harness):
    return [group for group in harness.cloud.all("security_group") if "service" in group["name"]]
