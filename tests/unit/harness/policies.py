"""NetworkPolicies, and the groups that the controller creates for them."""

import uuid

from k8s_neutron.kube.annotation_keys import POLICY_STATUS_KEY


def policy_path(namespace, name):
    return f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/{name}"


def to(**labels):
    return {"podSelector": {"matchLabels": labels}}


def admitting(selected, *peers, **more):
    """Return the spec of a policy that admits these apps to the selected app."""
    return {**to(app=selected), "ingress": [{"from": [to(app=peer) for peer in peers], **more}]}


def put_policy(harness, name, namespace="default", annotations=None, **spec):
    """Create or replace a policy. A replaced policy keeps its UID."""
    path = policy_path(namespace, name)
    metadata = {"namespace": namespace, "name": name, "uid": str(uuid.uuid4())}
    metadata = harness.kube.objects.get(path, {}).get("metadata", metadata)
    is_edit = harness.kube.objects.get(path, {}).get("spec") != spec
    status = {k: v for k, v in metadata.get("annotations", {}).items() if k == POLICY_STATUS_KEY}
    metadata = metadata | {"annotations": status | (annotations or {})}
    metadata["generation"] = metadata.get("generation", 0) + is_edit
    harness.kube.put(path, {"metadata": metadata, "spec": spec})


def cluster_policy_path(name):
    return f"/apis/policy.networking.k8s.io/v1alpha2/clusternetworkpolicies/{name}"


def put_cluster_policy(harness, name, **spec):
    """Create or replace a policy. Unless told, it is in the Admin tier and selects all pods."""
    path = cluster_policy_path(name)
    before = harness.kube.objects.get(path, {"metadata": {"name": name, "uid": str(uuid.uuid4())}})
    metadata = before["metadata"] | {"generation": before["metadata"].get("generation", 0) + 1}
    spec = {"tier": "Admin", "priority": 0, "subject": {"namespaces": {}}} | spec
    harness.kube.put(path, before | {"metadata": metadata, "spec": spec})


def delete_policy(harness, name, namespace="default"):
    harness.kube.delete(policy_path(namespace, name))


def policy_groups(harness, kind="security_group"):
    return [group for group in harness.cloud.all(kind) if "purpose=policy" in group["description"]]
