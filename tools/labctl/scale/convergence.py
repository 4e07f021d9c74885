"""Compares the cloud with the cluster, so that no figure comes from work left undone."""

from collections import defaultdict
from collections.abc import Iterator

from ..rest import Json
from .cloud.client import listed
from .control_plane import Cluster
from .kubelets import addresses_of, interface_of
from .workload import REPLICAS, Size


def flaws(cluster: Cluster, size: Size) -> Iterator[str]:
    pods: dict[str, list[Json]] = defaultdict(list)
    for pod in cluster.call("GET", "/api/v1/pods")["items"]:
        pods[f"{pod['metadata']['namespace']}/{pod['metadata']['labels']['app']}"].append(pod)
    yield from _flaws_of_ports(size, pods)
    yield from _flaws_of_services(cluster, size, pods)
    cidrs = {each for app in pods.values() for pod in app for each in addresses_of(pod)}
    sets = ({e.partition("/")[0] for e in each["addresses"]} for each in listed("address-groups"))
    if cidrs not in sets:
        yield "no address group has just the addresses of all pods"
    maps = cluster.call("GET", "/api/v1/namespaces/k8s-neutron/configmaps")["items"]
    if sum(each["metadata"]["name"].startswith("k8s-neutron-node-") for each in maps) < size.nodes:
        yield "a node has no ConfigMap"


def _flaws_of_ports(size: Size, pods: dict[str, list[Json]]) -> Iterator[str]:
    ports = {each["id"]: each for each in listed("ports")}
    groups = {each["name"]: each for each in listed("security-groups")}
    for app in size.apps:
        group = groups.get(f"k8s-neutron-policy-{app.full_name}", {})
        rules = group.get("security_group_rules", ())
        if {e["direction"] for e in rules if e["remote_address_group_id"]} != {"ingress", "egress"}:
            yield f"the policy {app.full_name} has no group that names its peers"
        for pod in pods[app.full_name]:
            name = f"{app.namespace}/{pod['metadata']['name']}"
            port = ports.get((interface_of(pod) or {}).get("port"))
            if not port or {e["ip_address"] for e in port["fixed_ips"]} != set(addresses_of(pod)):
                yield f"the pod {name} has no annotation that matches a port"
            elif group.get("id") not in port["security_groups"]:
                yield f"the port of {name} lacks the group of its policy"


def _flaws_of_services(cluster: Cluster, size: Size, pods: dict[str, list[Json]]) -> Iterator[str]:
    balancers = {each["name"]: each for each in listed("lbaas/loadbalancers")}
    floating = {each["port_id"]: each["floating_ip_address"] for each in listed("floatingips")}
    members: dict[str, set[str]] = defaultdict(set)
    for member in listed("lbaas/members"):
        members[member["pool_id"]].add(member["address"])
    for app in size.apps:
        balancer = balancers.get(app.full_name)
        wanted = {each for pod in pods[app.full_name] for each in addresses_of(pod)}
        if not balancer or len(wanted) < 2 * REPLICAS:
            yield f"the Service {app.full_name} has no load balancer, or too few backends"
        elif [members[each["id"]] for each in balancer["pools"]] != [wanted]:
            yield f"the load balancer of {app.full_name} has the wrong members"
        elif app.is_exposed:
            service = cluster.call("GET", f"/api/v1/namespaces/{app.namespace}/services/{app.name}")
            shown = [each["ip"] for each in service["status"]["loadBalancer"].get("ingress", ())]
            if shown != [floating.get(balancer["vip_port_id"])]:
                yield f"the Service {app.full_name} shows no floating IP of its load balancer"
