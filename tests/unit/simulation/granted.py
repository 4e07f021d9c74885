"""What Ingresses and pods' wishes must have led to once the faults are over."""

from tests.unit.harness.pod_annotations import FLOATING, GROUPS, INWARDS, KEEP
from tests.unit.simulation.kubelets import has_ended
from tests.unit.simulation.ownership import by_owner, is_whole, ours


def wishes(simulation):
    cloud = simulation.cloud
    for pod in (each for each in simulation.objects("pods") if not has_ended(each)):
        metadata = pod["metadata"]
        asked = metadata["annotations"]
        port = cloud.store["port"][simulation.kubelets.sandboxes[metadata["uid"]].port]
        groups = {
            name for name, each in simulation.offered.items() if each in port["security_groups"]
        }
        floating = [e["floating_ip_address"] for e in cloud.all("floatingip", port_id=port["id"])]
        shown = asked.get(f"{FLOATING}-address")
        has = port["admin_state_up"], cloud.limits_of(port), floating, bool(shown)
        limits = {"ingress": int(asked[INWARDS][0]) * 1000} if INWARDS in asked else {}
        owed = True, limits, [shown] if shown else [], FLOATING in asked
        chosen = {asked.get(GROUPS), FLOATING in asked and "public"} & simulation.offered.keys()
        due = chosen & {"label"} if _is_isolated(simulation, metadata) else chosen
        if has != owed or groups != due:
            yield f"{metadata['name']} is owed {owed} and {due}, and has {has} and {groups}"


def leavings_of_wishes(simulation):
    """A kept port waits, closed, for a replica that is missing."""
    places = {f"{each['network_id']}/{each['mac_address']}" for each in ours(simulation, "port")}
    for owner, found in by_owner(simulation, "floatingip").items():
        if "purpose=pod" in found[0]["description"] and (len(found) > 1 or owner not in places):
            yield f"leaked: {len(found)} floating IPs of {owner}"
    used = {each.get("qos_policy_id") for each in simulation.cloud.ports}
    yield from (f"leaked: {e['name']}" for e in ours(simulation, "policy") if e["id"] not in used)
    running = (each["metadata"] for each in simulation.objects("pods") if not has_ended(each))
    taken = {f"default/{each['name']}" for each in running if KEEP in each["annotations"]}
    for port in (
        each for each in ours(simulation, "port") if "purpose=kept" in each["description"]
    ):
        is_closed = not (port["admin_state_up"] or port["security_groups"])
        if port["name"] in taken or not (is_closed and simulation.find("statefulsets", "db")):
            yield f"wrongly kept: {port['name']}"
        taken.add(port["name"])


def ingresses(simulation):
    octavia, balancers = simulation.octavia, by_owner(simulation, "loadbalancer")
    for ingress in simulation.objects("ingresses"):
        uid, name = ingress["metadata"]["uid"], ingress["metadata"]["name"]
        its = balancers.get(uid, ())
        if len(its) != 1 or not is_whole(simulation, its[0]):
            yield f"{name} has no single, whole load balancer"
            continue
        yield from exposure(simulation, ingress, its[0], is_public=True)
        pools = {each["name"]: each["members"] for each in octavia.parts("pools", its[0])}
        routed = {rule["http"]["paths"][0]["path"][1:] for rule in ingress["spec"]["rules"]}
        listeners = octavia.parts("listeners", its[0])
        for service in ("server", "s5", "s6"):
            reached = (pools.get(octavia.route(e, "any", f"/{service}"), ()) for e in listeners)
            has = {member["address"] for each in reached for member in each}
            found = simulation.find("endpointslices", service)
            is_routed = service in routed and found and found["metadata"]["namespace"] == "default"
            owed = {each["addresses"][0] for each in found["endpoints"]} if is_routed else set()
            if has != owed:
                yield f"{name} leads /{service} to {has}, and not to {owed}"


def exposure(simulation, owner, balancer, is_public):
    """Of a Service or an Ingress."""
    shown = owner.get("status", {}).get("loadBalancer", {}).get("ingress", ())
    owed = [(each["ip"], balancer["vip_port_id"]) for each in shown]
    floating = by_owner(simulation, "floatingip").get(owner["metadata"]["uid"], ())
    has = [(each["floating_ip_address"], each["port_id"]) for each in floating]
    if owed != has or len(has) != is_public:
        yield f"{owner['metadata']['name']} shows {owed}, and has {has}"


LOOKS = wishes, leavings_of_wishes, ingresses


def _is_isolated(simulation, pod):
    return any(
        each["metadata"]["namespace"] == pod["namespace"]
        and each["spec"]["podSelector"]["matchLabels"] == pod["labels"]
        for each in simulation.objects("networkpolicies")
    )
