"""Finds and describes the ports that are kept for the next pod of their name."""

from collections.abc import Iterator

from k8s_neutron.cli.cloud_view import PORT, Resource
from k8s_neutron.cli.report import Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.kept_ports import describe_expiry, expiry


def all_kept(snapshot: Snapshot) -> list[Resource]:
    """Return the kept ports. Each has the name of its last pod, with the namespace."""
    return sorted(snapshot.cloud.marked(PORT, ports.KEPT), key=lambda port: port.name)


def rows(snapshot: Snapshot) -> Iterator[Row]:
    """Yield a row of `status` for each kept port. A port that a StatefulSet needs has no expiry."""
    for port in all_kept(snapshot):
        until = expiry(port.tags, snapshot.settings.pods.annotations.keep_seconds)
        yield {"pod": port.name, "port": port.id, "addresses": port.addresses, "until": until}


def kept_for(snapshot: Snapshot, pod_name: str) -> list[Resource]:
    """Return the ports that are kept for the pod NAMESPACE/NAME."""
    return [port for port in all_kept(snapshot) if port.name == pod_name]


def describe(snapshot: Snapshot, port: Resource) -> str:
    until = describe_expiry(port.tags, snapshot.settings.pods.annotations.keep_seconds)
    return f"The port {port.id} is kept for the pod {port.name} {until}."
