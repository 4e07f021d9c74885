"""What the cloud must be like once the faults are over. Each check yields what is wrong."""

from k8s_neutron.kube.cluster import CONFIG_MAPS
from tests.fakes.trunks import vlans_of
from tests.unit.harness.namespaces import routed_addresses
from tests.unit.harness.services import vip_ports
from tests.unit.simulation import settled_projects
from tests.unit.simulation.kubelets import has_ended
from tests.unit.simulation.ownership import addresses_of, by_owner, is_whole, owned_resources
from tests.unit.simulation.settled_features import exposure

_KINDS = ("port", "network", "floatingip", "security_group", "address_group", "loadbalancer")


def pods_and_nodes(simulation):
    ports = by_owner(simulation, "port")
    for pod in (found for found in simulation.objects("pods") if not has_ended(found)):
        uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
        sandbox = simulation.kubelets.sandboxes.get(uid)
        found = [(port["id"], sorted(addresses_of(port))) for port in ports.get(uid, ())]
        if not pod["status"] or found != [(sandbox.port, sorted(sandbox.addresses))]:
            yield f"the pod {name} runs on {sandbox}, and has {found}"
    for node in (found["metadata"] for found in simulation.objects("nodes")):
        if [port["admin_state_up"] for port in ports.get(node["uid"], ())] != [True]:
            yield f"the node {node['name']} has no single, enabled port"


def extras_and_vlans(simulation):
    """Where no vandal has let an address or a VLAN go to another."""
    extras, spoiled = by_owner(simulation, "port", extras=True), simulation.referee.spoiled
    vlans = {
        key: vlan
        for trunk in simulation.cloud.all("trunk")
        for key, vlan in vlans_of(trunk).items()
    }
    for uid, sandbox in simulation.kubelets.sandboxes.items():
        has = [
            (port["mac_address"], addresses_of(port), vlans.get(port["id"]))
            for port in extras.pop(uid, ())
        ]
        needs = [(extra.mac, list(extra.bare_addresses), extra.vlan) for extra in sandbox.extras]
        if has != needs and not any(spoiled.intersection(needed[1]) for needed in needs):
            yield f"the pod {uid} needs {needs}, and has {has}"
        if vlans.get(sandbox.port) != sandbox.vlan:
            yield f"the pod {uid} runs on {sandbox}, and has the VLAN {vlans.get(sandbox.port)}"
    yield from (f"leaked: the extra ports of {owner}" for owner in extras)


def queues(simulation):
    leader = next(
        (process.controller for process in simulation.processes if process.lease.allows_writing),
        None,
    )
    if leader is None:
        yield "nobody leads"
    for name in leader.manager.controllers if leader else ():
        if leader.manager.queue(name).unfinished:
            yield f"the queue {name} has {list(leader.manager.queue(name)._due)}"


def services(simulation):
    expected, load_balancers = {}, by_owner(simulation, "loadbalancer")
    for service in simulation.objects("services"):
        uid, name = service["metadata"]["uid"], service["metadata"]["name"]
        endpoints = simulation.find("endpointslices", name)["endpoints"]
        members = {(endpoint["addresses"][0], 8080) for endpoint in endpoints}
        expected[service["spec"]["clusterIPs"][0], "TCP", 80] = members
        its = load_balancers.get(uid, ())
        if len(its) != 1 or not is_whole(simulation, its[0]):
            yield f"{name} has no single, whole load balancer"
            continue
        is_exposed = service["spec"]["type"] == "LoadBalancer"
        if is_exposed and its[0]["provider"] == "ovn":  # No pod drains in a settled cluster.
            expected[service["spec"]["clusterIPs"][0], "TCP", 65535] = set()
        yield from exposure(simulation, service, its[0], is_exposed)
    traffic = {
        key: members for key, members in simulation.octavia.traffic().items() if key[1] != "HTTP"
    }
    if expected != traffic:
        yield f"Services lead to {traffic}, and not to {expected}"


def leaks(simulation):
    objects = [pod for pod in simulation.objects("pods") if not has_ended(pod)]
    kinds = ("services", "ingresses", "nodes", "namespaces")
    objects += [body for kind in kinds for body in simulation.objects(kind)]
    needed = {"spare-0", *(body["metadata"]["uid"] for body in objects)}
    if simulation.objects("networkpolicies") or settled_projects.recorded(simulation):
        needed |= {"group", "set"}
    for kind in _KINDS:
        for owner, resources in by_owner(simulation, kind).items():
            mark = resources[0]["description"]
            if "purpose=kept" in mark or (kind == "floatingip" and "purpose=pod" in mark):
                continue  # Their owners are no objects.
            projects = {resource["project_id"] for resource in resources}
            most = len(projects) if "purpose=policy" in mark else 1
            is_duplicate = len(resources) > most and "purpose=warm" not in mark
            if owner and (is_duplicate or owner.partition("/")[0] not in needed):
                yield f"leaked: {len(resources)} {kind} {mark}"
    for port in vip_ports(simulation.harness):
        if port["name"][-36:] not in simulation.octavia.store["loadbalancers"]:
            yield f"leaked: {port['name']}"


def warm_ports(simulation):
    maps = (body for path, body in simulation.kube.objects.items() if path.startswith(CONFIG_MAPS))
    entries = (
        key for config_map in maps for key in config_map.get("data", ()) if key.startswith("warm.")
    )
    offered = {entry.removeprefix("warm.v1.") for entry in entries}
    warm = {
        port["id"]
        for port in owned_resources(simulation, "port")
        if "purpose=warm" in port["description"]
    }
    if offered != warm:
        yield f"{offered} are on offer, but {warm} are warm"


def routes(simulation):
    for port in (
        found
        for found in owned_resources(simulation, "port")
        if "router-port" in found["description"]
    ):
        if port["id"] not in simulation.cloud.attached or not port["admin_state_up"]:
            yield f"the router's port {port['id']} does not serve"
    for network in owned_resources(simulation, "network"):
        gateways = {
            subnet["gateway_ip"]
            for subnet in simulation.cloud.all("subnet", network_id=network["id"])
        }
        if not gateways or not gateways <= routed_addresses(simulation.harness):
            yield f"{network['name']} is not routed"


CHECKS = pods_and_nodes, extras_and_vlans, queues, services, leaks, warm_ports, routes
