"""Checks the outgoing addresses that the file offers, and those that namespaces ask for."""

from k8s_neutron.cli import egress_ips
from k8s_neutron.cli.cloud_view import ROUTER
from k8s_neutron.cli.doctor.findings import OK, WARN, Finding, Findings
from k8s_neutron.cli.report import counted, some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.config.namespaces import AUTO, EGRESS_IPS_OPTION
from k8s_neutron.handlers.egress_ip import spec
from k8s_neutron.kube.namespace import EGRESS_IP_ANNOTATION
from k8s_neutron.runtime.outcome import Problem


def check(snapshot: Snapshot) -> Findings:
    routers = [egress_ips.parsed(snapshot, router) for router in snapshot.cloud.all(ROUTER)]
    by_address = {router.address: router for router in routers if not router.owner}
    for address in sorted({value for _, value in snapshot.settings.namespaces.egress_ips} - {AUTO}):
        try:
            spec.require_usable(address, by_address.get(address), str(snapshot.topology.router_id))
        except Problem as refusal:
            yield Finding(WARN, str(refusal).replace(EGRESS_IP_ANNOTATION, EGRESS_IPS_OPTION, 1))
    asking = [each for each in snapshot.cluster.namespaces.values() if each.egress_ip]
    if names := sorted(each.name for each in asking if egress_ips.is_lacking(snapshot, each)):
        fix = "For the cause, run: k8s-neutron status"
        yield Finding(WARN, f"The outgoing address of {some(names)} does not work. {fix}")
    yield Finding(OK, f"Outgoing addresses work for {counted(len(asking), 'namespace')}.")
