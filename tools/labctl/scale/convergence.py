"""Compares the cloud with the cluster, so that no figure comes from work left undone."""

from collections import defaultdict
from collections.abc import Iterator

from ..rest import Json
from .cloud.client import listed
from .control_plane import Cluster
from .kubelets import addresses_of, interface_of
from .workload import REPLICAS, Size


def problems(cluster: Cluster, size: Size) -> Iterator[str]:
    pods: dict[str, list[Json]] = defaultdict(list)
    for metadata in (pod["metadata"] for pod in cluster.each("/api/v1/pods")):
        del metadata["managedFields"]
        pods[f"{metadata['namespace']}/{metadata['labels']['app']}"].append({"metadata": metadata})
    yield from _problems_of_ports(size, pods)
    yield from _problems_of_services(cluster, size, pods)
    cidrs = {address for app in pods.values() for pod in app for address in addresses_of(pod)}
    sets = (
        {cidr.partition("/")[0] for cidr in group["addresses"]}
        for group in listed("address-groups")
    )
    if cidrs not in sets:
        yield "no address group has just the addresses of all pods"
    maps = cluster.call("GET", "/api/v1/namespaces/k8s-neutron/configmaps")["items"]
    if (
        sum(config_map["metadata"]["name"].startswith("k8s-neutron-node-") for config_map in maps)
        < size.nodes
    ):
        yield "a node has no ConfigMap"


def _problems_of_ports(size: Size, pods: dict[str, list[Json]]) -> Iterator[str]:
    ports = {port["id"]: port for port in listed("ports")}
    groups = {group["name"]: group for group in listed("security-groups")}
    for app in size.apps:
        group = groups.get(f"k8s-neutron-policy-{app.full_name}", {})
        rules = group.get("security_group_rules", ())
        if {rule["direction"] for rule in rules if rule["remote_address_group_id"]} != {
            "ingress",
            "egress",
        }:
            yield f"the policy {app.full_name} has no group that names its peers"
        for pod in pods[app.full_name]:
            name = f"{app.namespace}/{pod['metadata']['name']}"
            port = ports.get((interface_of(pod) or {}).get("port"))
            if not port or {fixed_ip["ip_address"] for fixed_ip in port["fixed_ips"]} != set(
                addresses_of(pod)
            ):
                yield f"the pod {name} has no annotation that matches a port"
            elif group.get("id") not in port["security_groups"]:
                yield f"the port of {name} lacks the group of its policy"


def _problems_of_services(
    cluster: Cluster, size: Size, pods: dict[str, list[Json]]
) -> Iterator[str]:
    load_balancers = {found["name"]: found for found in listed("lbaas/loadbalancers")}
    floating = {
        floating_ip["port_id"]: floating_ip["floating_ip_address"]
        for floating_ip in listed("floatingips")
    }
    members: dict[str, set[str]] = defaultdict(set)
    for member in listed("lbaas/members"):
        members[member["pool_id"]].add(member["address"])
    for app in size.apps:
        load_balancer = load_balancers.get(app.full_name)
        wanted = {address for pod in pods[app.full_name] for address in addresses_of(pod)}
        if not load_balancer or len(wanted) < 2 * REPLICAS:
            yield f"the Service {app.full_name} has no load balancer, or too few backends"
        elif _sets_of_members(load_balancer, members) != [wanted]:
            yield f"the load balancer of {app.full_name} has the wrong members"
        elif app.is_exposed:
            service = cluster.call("GET", f"/api/v1/namespaces/{app.namespace}/services/{app.name}")
            shown = [entry["ip"] for entry in service["status"]["loadBalancer"].get("ingress", ())]
            if shown != [floating.get(load_balancer["vip_port_id"])]:
                yield f"the Service {app.full_name} shows no floating IP of its load balancer"


def _sets_of_members(load_balancer: Json, members: dict[str, set[str]]) -> list[set[str]]:
    """An exposed Service also has a pool for draining members, which is empty."""
    return [members[pool["id"]] for pool in load_balancer["pools"] if members[pool["id"]]]
