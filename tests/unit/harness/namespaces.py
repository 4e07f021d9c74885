"""Namespaces and their networks."""

from k8s_neutron.kube.namespace import SUBNET_ANNOTATION


def choose_subnet(harness, namespace, text):
    change = {"metadata": {"annotations": {SUBNET_ANNOTATION: text}}}
    harness.kube.patch(f"/api/v1/namespaces/{namespace}", change)


def delete_namespace(harness, name):
    for path in list(harness.kube.objects):
        if f"/namespaces/{name}/" in path:
            harness.kube.delete(path)
    harness.kube.delete(f"/api/v1/namespaces/{name}")


def networks_of(harness, uid):
    networks = harness.cloud.all("network")
    return [network for network in networks if network["description"].endswith(uid)]


def routed_addresses(harness):
    """Return the addresses of the interfaces that the router really has."""
    ports = harness.cloud.all("port", device_id=harness.router)
    attached = (port for port in ports if port["id"] in harness.cloud.attached)
    return {fixed["ip_address"] for port in attached for fixed in port["fixed_ips"]}
