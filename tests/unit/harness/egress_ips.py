"""Namespaces' outgoing addresses, judged from the VIF annotations and the cloud alone."""

from dataclasses import replace

from tests.unit.harness import features
from tests.unit.harness.pods import interface_of, vif_of

EGRESS_IP = "k8s-neutron.io/egress-ip"
SHOWN_ADDRESS, SHOWN_SUBNETS = "k8s-neutron.io/egress-ip-address", "k8s-neutron.io/own-subnets"
SHARED, NOWHERE = "shared", "nowhere"


def add_external_router(harness, address, **more):
    """Add a router as an administrator does who offers its address."""
    fixed_ips = [{"subnet_id": "external", "ip_address": address}]
    gateway = {"network_id": harness.public_network, "external_fixed_ips": fixed_ips}
    return harness.cloud.add("router", name="neighbour", external_gateway_info=gateway, **more)


def offer_egress_ips(harness, *offers):
    """Give the cluster's router a gateway, and make these offers at the next restart."""
    if not harness.cloud.all("network", name="public"):
        harness.public_network = features.add_public_network(harness.cloud)
    fixed_ips = [{"subnet_id": "external", "ip_address": "192.0.2.1"}]
    gateway = {"network_id": harness.public_network, "external_fixed_ips": fixed_ips}
    harness.cloud.store["router"][harness.router]["external_gateway_info"] = gateway
    harness.namespace_settings = replace(harness.namespace_settings, egress_ips=offers)


def annotate_namespace(harness, name, value, key=EGRESS_IP):
    harness.kube.patch(f"/api/v1/namespaces/{name}", {"metadata": {"annotations": {key: value}}})


def shown(harness, name, key=SHOWN_ADDRESS):
    metadata = harness.kube.objects[f"/api/v1/namespaces/{name}"]["metadata"]
    return metadata.get("annotations", {}).get(key)


def egress_resources(harness, kind):
    return [found for found in harness.cloud.all(kind) if "purpose=egress" in found["description"]]


def leaves_from(harness, name, namespace):
    """Follow the pod's default route. Return the address that the outside sees."""
    egress, cloud = vif_of(harness, name, namespace).get("egress"), harness.cloud
    if egress is None:
        return SHARED
    own = cloud.store["port"].get(interface_of(harness, name, namespace)["port"])
    for port in cloud.all("port", network_id=own and own["network_id"], admin_state_up=True):
        addresses = [fixed["ip_address"] for fixed in port["fixed_ips"]]
        if port["id"] in cloud.attached and egress["gateway"] in addresses:
            router = cloud.store["router"][port["device_id"]]
            if router.get("external_gateway_info") and router.get("admin_state_up", True):
                return router["external_gateway_info"]["external_fixed_ips"][0]["ip_address"]
    return NOWHERE
