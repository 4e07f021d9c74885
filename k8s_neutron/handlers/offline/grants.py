"""Finds a namespace's grants by what Kubernetes alone shows."""

from k8s_neutron.kube import grant_record
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.grant import GrantSpec
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_grant import GRANTS_BY_NAME
from k8s_neutron.kube.optional_informer import OptionalInformer


def unchanged_grants(kube: Kube, namespace: Namespace) -> list[GrantSpec]:
    """Return the namespace's grants that were in force, unless edited or deleted since."""
    record = grant_record.read(kube)
    grants = record.selecting(namespace.name, namespace.labels) if record else ()
    if not grants:
        return []
    listed = OptionalInformer(kube, GRANTS_BY_NAME)
    listed.load()
    specs = {name: latest.spec for name, latest in listed.snapshot().items()}
    return [grant for grant in grants if not listed.is_known or specs.get(grant.name) == grant.spec]
