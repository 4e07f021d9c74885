"""Tenant projects, and the namespaces in them."""

from k8s_neutron.kube.namespace import PROJECT_ANNOTATION
from tests.fakes.kube import CLUSTER

RED, BLUE = "red-id", "blue-id"
TENANTS = {RED: "red", BLUE: "blue"}


def add_namespace(harness, name, project, **annotations):
    """Return its UID."""
    annotations[PROJECT_ANNOTATION] = project
    return harness.kube.add("namespaces", name, annotations=annotations)


def name_project(harness, namespace, text, key=PROJECT_ANNOTATION):
    harness.kube.patch(
        f"/api/v1/namespaces/{namespace}", {"metadata": {"annotations": {key: text}}}
    )


def mark(purpose, owner):
    return f"k8s-neutron/1 cluster={CLUSTER} purpose={purpose} owner={owner}"


def marked_in(harness, project):
    """Return the kind and name of each resource in the project that has a mark."""
    kinds = {kind: list(store.values()) for kind, store in harness.cloud.store.items()}
    kinds["loadbalancer"] = harness.octavia.load_balancers
    return sorted(
        (kind, resource["name"])
        for kind, resources in kinds.items()
        for resource in resources
        if resource["project_id"] == project and resource["description"].startswith("k8s-neutron/")
    )
