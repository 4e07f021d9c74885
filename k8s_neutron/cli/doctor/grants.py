"""Checks that each NetworkGrant is in force. A cluster need not have the kind."""

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.doctor import rights
from k8s_neutron.cli.doctor.findings import OK, WARN, Finding, Findings
from k8s_neutron.cli.report import counted
from k8s_neutron.kube.network_grant import GRANTS_BY_NAME, MANIFEST
from k8s_neutron.kube.optional_informer import OptionalInformer
from k8s_neutron.runtime import shipped


def check(cluster: ClusterView) -> Findings:
    advice = f"{shipped.apply_advice(MANIFEST)}."
    if not all(rights.is_granted(cluster.kube, right) for right in rights.GRANTS):
        if cluster.grants.grants:
            cause = (
                "The controller may not follow the grants, so an edit or deletion has no effect."
            )
            yield Finding(WARN, f"{cause} {advice}")
        yield Finding(OK, f"Only the configuration makes offers. To use grants: {advice}")
        return
    listed = OptionalInformer(cluster.kube, GRANTS_BY_NAME)
    listed.load()
    if listed.failure:
        yield Finding(WARN, f"{listed.failure} {advice}")
    for name, grant in sorted(listed.snapshot().items()):
        if grant.condition.get("observedGeneration") != grant.generation:
            yield Finding(WARN, f"No controller has judged the grant {name} yet. See its log.")
        elif grant.condition["status"] != "True":
            yield Finding(WARN, f"The grant {name} is not ready. {grant.condition['message']}")
    yield Finding(OK, f"The cluster has {counted(listed.size, 'grant')} in force.")
