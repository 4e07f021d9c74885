"""Makes the rows of `status` on nodes, port pools, subnet pools and quotas."""

from collections import Counter
from collections.abc import Iterator
from ipaddress import ip_network

from k8s_neutron.cli import quotas
from k8s_neutron.cli.cloud_view import NETWORK, PORT, SUBNET
from k8s_neutron.cli.report import Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import ports, warm_ports


def nodes(snapshot: Snapshot) -> Iterator[Row]:
    pod_counts = Counter(pod.node for pod in snapshot.cluster.pods.values() if pod.needs_port)
    warm_counts = Counter(node_uid for node_uid, _ in _free_warm_ports(snapshot))
    for node in sorted(snapshot.cluster.nodes.values(), key=lambda node: node.name):
        port = snapshot.port_of(node)
        yield {
            "name": node.name,
            "host": port.host if port else None,
            "port": port.status if port else None,
            "addresses": port.node_addresses if port else [],
            "pods": pod_counts[node.name],
            "warm_ports": warm_counts[node.uid],
        }


def warm_pools(snapshot: Snapshot) -> list[Row]:
    rows: list[Row] = []
    for (node_uid, network_id), size in Counter(_free_warm_ports(snapshot)).items():
        node = snapshot.cluster.nodes.get(node_uid)
        network = snapshot.cloud.get(NETWORK, network_id)
        node_name = node.name if node else node_uid
        network_name = network.title if network else None
        rows.append({"node": node_name, "network": network_name, "ports": size})
    return sorted(rows, key=lambda row: (str(row["node"]), str(row["network"])))


def subnet_pools(snapshot: Snapshot) -> Iterator[Row]:
    for pool in snapshot.topology.pools:
        subnets = snapshot.cloud.all(SUBNET)
        used = sum(subnet.raw.get("subnetpool_id") == pool.id for subnet in subnets)
        free_bits = (pool.prefix_length - ip_network(prefix).prefixlen for prefix in pool.prefixes)
        limit = sum(2**bits for bits in free_bits if bits >= 0)
        yield {"name": pool.name, "ranges": pool.prefixes, "subnets": used, "limit": limit}


def project_quotas(snapshot: Snapshot) -> Iterator[Row]:
    for usage in quotas.read(snapshot.cloud):
        yield {"resource": usage.resource, "used": usage.used, "limit": usage.limit}


def _free_warm_ports(snapshot: Snapshot) -> list[tuple[str, str]]:
    """Return the node's UID and the network's id for each warm port that no pod uses."""
    free = (port for port in snapshot.cloud.marked(PORT, ports.WARM) if not snapshot.pod_on(port))
    return [(warm_ports.node_of(port.owner), port.network_id) for port in free]
