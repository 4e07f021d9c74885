"""Writes the text of the file that holds a new application credential."""

import json

from k8s_neutron.cli.prepare_cloud import clouds_yaml
from k8s_neutron.cli.prepare_cloud.clouds_yaml import CloudAddress
from k8s_neutron.cli.prepare_cloud.plan import CloudRequest
from k8s_neutron.kube.cluster import NAMESPACE
from k8s_neutron.kube.project_records import CREDENTIAL_KEYS, credential_secret_name


def fixed_lines(request: CloudRequest, address: CloudAddress) -> list[str]:
    """Return the start of a clouds.yaml, or for a tenant project of a Secret."""
    if not request.is_for_tenant:
        return clouds_yaml.head(address)
    return ["apiVersion: v1", "kind: Secret", "metadata:", f"  namespace: {NAMESPACE}"]


def lines_with_ids(
    request: CloudRequest, project_id: str, credential_id: str, secret: str
) -> list[str]:
    """Return the rest of the file."""
    if not request.is_for_tenant:
        return clouds_yaml.credential_lines(credential_id, secret)
    values = zip(CREDENTIAL_KEYS, (credential_id, secret), strict=True)
    entries = (f"  {key}: {json.dumps(value)}" for key, value in values)
    return [f"  name: {credential_secret_name(project_id)}", "stringData:", *entries]
