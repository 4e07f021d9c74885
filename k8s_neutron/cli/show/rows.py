"""Makes the rows that `show` prints for an object or a resource."""

from collections.abc import Iterator

from k8s_neutron.cli.cloud_view import PORT, Resource
from k8s_neutron.cli.kinds import Object, kind_of, name_of
from k8s_neutron.cli.report import Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.ports import KEPT
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER


def of_object(obj: Object) -> Row:
    return {"kind": kind_of(obj).name, "name": name_of(obj), "uid": obj.uid}


def of_resource(snapshot: Snapshot, resource: Resource) -> Iterator[Row]:
    """Yield the resource's row, and for a load balancer also the rows of its children."""
    project = snapshot.cloud.tenant_name_of(resource)
    in_project = [f"project {project}"] if project else []
    if resource.kind == PORT:
        yield _of_port(snapshot, resource, in_project)
        return
    details = [*resource.addresses, *resource.ranges, *in_project]
    yield _row(resource.kind, resource.id, resource.name, resource, resource.status, details)
    if resource.kind == LOAD_BALANCER:
        yield from _of_children(snapshot, resource)


def _of_port(snapshot: Snapshot, port: Resource, more: list[str]) -> Row:
    details = [*port.addresses, *filter(None, (port.raw["mac_address"], port.host)), *more]
    if port.purpose == KEPT:
        details.append("kept")
    if load_balancer := _load_balancer_with_vip_on(snapshot, port):
        # Octavia makes this port without a mark, and never plugs it, so its status means nothing.
        details.append("reserves the load balancer's address")
        return _row(PORT, port.id, port.name, load_balancer, "", details)
    return _row(PORT, port.id, port.name, port, port.status, details)


def _load_balancer_with_vip_on(snapshot: Snapshot, port: Resource) -> Resource | None:
    if port.mark or port.is_of_instance or port.is_of_neutron:
        return None  # These are no VIP ports, so they can be shown while Octavia is down.
    return snapshot.load_balancer_on(port)


def _of_children(snapshot: Snapshot, load_balancer: Resource) -> Iterator[Row]:
    children = snapshot.children_of(load_balancer)
    for listener in children.listeners:
        details = [f"{listener.protocol} {listener.number}"]
        yield _row("listener", listener.id, "", load_balancer, listener.status, details)
    for pool in children.pools:
        details = [pool.balancing.algorithm]
        yield _row("pool", pool.id, pool.name, load_balancer, pool.status, details)
        for member, state in sorted(pool.members.items()):
            pod = snapshot.cluster.pod_at.get(member.address)
            name, details = pod.full_name if pod else "", [f"{member.address} {member.port}"]
            yield _row("member", state.id, name, load_balancer, state.status, details)


def _row(
    kind: str, resource_id: str, name: str, owner: Resource, status: str, details: list[str]
) -> Row:
    """Return a row that counts as this cluster's if owner has the cluster's mark."""
    return {
        "kind": kind,
        "id": resource_id,
        "name": name,
        "ours": owner.mark is not None,
        "status": status,
        "details": details,
    }
