"""What Ingresses and pods' annotations must have led to once the faults are over."""

from tests.unit.harness.pod_annotations import FLOATING, GROUPS, INWARDS, KEEP
from tests.unit.simulation.kubelets import has_ended
from tests.unit.simulation.ownership import by_owner, is_whole, owned_resources


def pod_annotations(simulation):
    cloud = simulation.cloud
    for pod in (found for found in simulation.objects("pods") if not has_ended(found)):
        metadata = pod["metadata"]
        asked = metadata["annotations"]
        port = cloud.store["port"][simulation.kubelets.sandboxes[metadata["uid"]].port]
        groups = {
            name
            for name, group_id in simulation.offered.items()
            if group_id in port["security_groups"]
        }
        floating = [
            floating_ip["floating_ip_address"]
            for floating_ip in cloud.all("floatingip", port_id=port["id"])
        ]
        shown = asked.get(f"{FLOATING}-address")
        has = port["admin_state_up"], cloud.limits_of(port), floating, bool(shown)
        limits = {"ingress": int(asked[INWARDS][0]) * 1000} if INWARDS in asked else {}
        owed = True, limits, [shown] if shown else [], FLOATING in asked
        chosen = {asked.get(GROUPS), FLOATING in asked and "public"} & simulation.offered.keys()
        due = chosen & {"label"} if _is_isolated(simulation, metadata) else chosen
        if has != owed or groups != due:
            yield f"{metadata['name']} is owed {owed} and {due}, and has {has} and {groups}"


def leaks_of_pod_annotations(simulation):
    """A kept port waits, closed, for a replica that is missing."""
    places = {
        f"{port['network_id']}/{port['mac_address']}"
        for port in owned_resources(simulation, "port")
    }
    for owner, found in by_owner(simulation, "floatingip").items():
        if "purpose=pod" in found[0]["description"] and (len(found) > 1 or owner not in places):
            yield f"leaked: {len(found)} floating IPs of {owner}"
    used = {port.get("qos_policy_id") for port in simulation.cloud.ports}
    yield from (
        f"leaked: {policy['name']}"
        for policy in owned_resources(simulation, "policy")
        if policy["id"] not in used
    )
    running = (pod["metadata"] for pod in simulation.objects("pods") if not has_ended(pod))
    taken = {f"default/{pod['name']}" for pod in running if KEEP in pod["annotations"]}
    for port in (
        found
        for found in owned_resources(simulation, "port")
        if "purpose=kept" in found["description"]
    ):
        is_closed = not (port["admin_state_up"] or port["security_groups"])
        if port["name"] in taken or not (is_closed and simulation.find("statefulsets", "db")):
            yield f"wrongly kept: {port['name']}"
        taken.add(port["name"])


def ingresses(simulation):
    octavia, load_balancers = simulation.octavia, by_owner(simulation, "loadbalancer")
    for ingress in simulation.objects("ingresses"):
        uid, name = ingress["metadata"]["uid"], ingress["metadata"]["name"]
        its = load_balancers.get(uid, ())
        if len(its) != 1 or not is_whole(simulation, its[0]):
            yield f"{name} has no single, whole load balancer"
            continue
        yield from exposure(simulation, ingress, its[0], is_public=True)
        pools = {pool["name"]: pool["members"] for pool in octavia.parts("pools", its[0])}
        routed = {rule["http"]["paths"][0]["path"][1:] for rule in ingress["spec"]["rules"]}
        listeners = octavia.parts("listeners", its[0])
        for service in ("server", "s5", "s6"):
            reached = (
                pools.get(octavia.route(listener, "any", f"/{service}"), ())
                for listener in listeners
            )
            has = {member["address"] for members in reached for member in members}
            found = simulation.find("endpointslices", service)
            is_routed = service in routed and found and found["metadata"]["namespace"] == "default"
            owed = (
                {endpoint["addresses"][0] for endpoint in found["endpoints"]}
                if is_routed
                else set()
            )
            if has != owed:
                yield f"{name} leads /{service} to {has}, and not to {owed}"


def exposure(simulation, owner, load_balancer, is_public):
    """Compare the status of a Service or an Ingress with its floating IPs."""
    shown = owner.get("status", {}).get("loadBalancer", {}).get("ingress", ())
    owed = [(entry["ip"], load_balancer["vip_port_id"]) for entry in shown]
    floating = by_owner(simulation, "floatingip").get(owner["metadata"]["uid"], ())
    has = [(floating_ip["floating_ip_address"], floating_ip["port_id"]) for floating_ip in floating]
    if owed != has or len(has) != is_public:
        yield f"{owner['metadata']['name']} shows {owed}, and has {has}"


CHECKS = pod_annotations, leaks_of_pod_annotations, ingresses


def _is_isolated(simulation, pod):
    return any(
        policy["metadata"]["namespace"] == pod["namespace"]
        and policy["spec"]["podSelector"]["matchLabels"] == pod["labels"]
        for policy in simulation.objects("networkpolicies")
    )
