"""Creates what the plan lacks, and returns the configuration that matches."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap import checks, services, stateless
from k8s_neutron.cli.bootstrap import plan as planning
from k8s_neutron.cli.bootstrap.checks import ClusterFacts
from k8s_neutron.cli.bootstrap.plan import (
    NODES,
    PODS,
    ROUTER,
    BootstrapFlags,
    BootstrapPlan,
    Subnets,
)
from k8s_neutron.cli.bootstrap.ranges import Range
from k8s_neutron.cli.bootstrap.services import SERVICES, ServicePlan
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import networks, routers, stateful_groups
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.topology import POOL_PURPOSE, SubnetPool
from k8s_neutron.cloud.session import Json
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.runtime.outcome import Outage, Problem

LOG = logging.getLogger(__name__)

_NAMES = {
    PODS: "k8s-neutron-pods",
    NODES: "k8s-neutron-nodes",
    ROUTER: "k8s-neutron",
    SERVICES: "k8s-neutron-services",
}


def ensure(
    owned: OwnedResources,
    flags: BootstrapFlags,
    pod_settings: PodSettings,
    topology_settings: TopologySettings,
    facts: ClusterFacts,
    service_settings: ServiceSettings,
    list_providers: Callable[[], Sequence[str]],
) -> str:
    """Create what is missing, and return the configuration that matches what then exists."""
    plan = planning.make(owned, flags, pod_settings, topology_settings)
    checks.require_distinct_ranges(owned, plan, facts)
    stateless.convert(owned)
    text = f"[neutron_defaults]\nproject = {owned.neutron.project_id}\n"
    if not plan.nodes:
        return text + _ensure_flat(owned, plan)
    router, routing_text = _ensure_routed(owned, plan, plan.nodes, flags.free_gateway)
    text += routing_text
    try:  # Services come last, since the rest is of use without them.
        service_plan = services.make(owned, plan, facts, service_settings, list_providers)
        text += _ensure_services(owned, plan, router, service_plan, service_settings)
    except Problem as problem:
        if flags.is_result_final and isinstance(problem, Outage):
            raise
        LOG.warning("Only pods and nodes will reach Services, without load balancers: %s", problem)
    return text


def _ensure_flat(owned: OwnedResources, plan: BootstrapPlan) -> str:
    """Set up a cluster without a router, and return its options."""
    assert plan.shared
    shared = _ensure_subnets(owned, PODS, plan.shared)
    groups = plan.pod_groups
    if shared.network.has_port_security:
        groups = _ensure_pod_groups(owned, plan, _cidrs(shared))
    return f"{_option('pod_subnet', shared)}pod_security_groups = {', '.join(groups)}\n"


def _ensure_routed(
    owned: OwnedResources, plan: BootstrapPlan, for_nodes: Subnets, free_gateway: str | None
) -> tuple[Json, str]:
    """Set up a cluster with a router, and return the router and the cluster's options."""
    existing = [subnets.existing for subnets in (plan.shared, for_nodes) if subnets]
    for selection in filter(None, (*existing, plan.former, *plan.offers)):
        # An unclear gateway is refused here, before anything is created.
        checks.with_other_gateway(owned, plan, selection, free_gateway)
    router = _ensure_router(owned, plan)
    pool_ids = [_ensure_pool(owned, pool) for pool in plan.pools]
    shared = _ensure_subnets(owned, PODS, plan.shared) if plan.shared else None
    nodes = _ensure_subnets(owned, NODES, for_nodes)
    connected = networks.merged(filter(None, (shared, plan.former, *plan.offers, nodes)))
    prefixes = [prefix for pool in plan.pools for prefix in pool.prefixes]
    pod_groups = plan.pod_groups
    if not shared or shared.network.has_port_security:
        pod_groups = _ensure_pod_groups(owned, plan, [*prefixes, *_cidrs(*connected)])
    node_groups = plan.node_groups or [_ensure_node_group(owned)]
    for selection in connected:
        beside = checks.with_other_gateway(owned, plan, selection, free_gateway)
        routers.connect(owned, router["id"], selection.network.id, selection.subnets, beside)

    text = _option("pod_subnet", shared) if shared else ""
    text += f"pod_security_groups = {', '.join(pod_groups)}\n"
    if plan.offers:
        text += _option("offered_subnets", *plan.offers)
    text += f"{_option('node_subnet', nodes)}node_security_groups = {', '.join(node_groups)}\n"
    text += f"[namespace_subnet]\npod_router = {router['id']}\n"
    if pool_ids:
        text += f"pod_subnet_pool = {', '.join(pool_ids)}\n"
    text += f"[kubernetes]\npod_subnets_driver = {'default' if shared else 'namespace'}\n"
    return router, text


def _ensure_services(
    owned: OwnedResources,
    plan: BootstrapPlan,
    router: Json,
    service_plan: ServicePlan,
    settings: ServiceSettings,
) -> str:
    """Set up Services, and return their options, which continue the section [kubernetes]."""
    text = f"endpoints_driver_octavia_provider = {service_plan.provider}\n"
    selection = service_plan.existing
    if selection is None:
        subnet_fields = {subnet.range: subnet.fields for subnet in service_plan.new}
        selection = _ensure_network(owned, SERVICES, subnet_fields)
        routers.connect(owned, router["id"], selection.network.id, selection.subnets)
        text += f"[neutron_defaults]\n{_option('service_subnet', selection)}"
        gateway = router.get("external_gateway_info") or {}
        if external := settings.external_network or gateway.get("network_id"):
            text += f"external_svc_net = {external}\n"
    if plan.pod_groups or owned.fetch("security_group", PODS):
        _ensure_pod_groups(owned, plan, _cidrs(selection))
    return text


def _option(name: str, *selections: Selection) -> str:
    """Return an option that names these subnets, after a comment with their ranges."""
    ids = []
    for selection in selections:
        if selection.is_whole and (len(selection.subnets) > 1 or name != "pod_subnet"):
            ids.append(selection.network.id)
        else:
            ids += [subnet.id for subnet in selection.subnets]
    return f"# {', '.join(_cidrs(*selections))}\n{name} = {', '.join(ids)}\n"


def _cidrs(*selections: Selection) -> list[str]:
    return [subnet.cidr for selection in selections for subnet in selection.subnets]


def _ensure_router(owned: OwnedResources, plan: BootstrapPlan) -> Json:
    router, gateway = plan.router, {}
    if plan.external:
        gateway["external_gateway_info"] = {"network_id": plan.external["id"]}
    if router is None:
        router = _create(owned, "router", ROUTER, name=_NAMES[ROUTER], **gateway)
    elif gateway:
        router = owned.neutron.update("router", router["id"], **gateway)
        LOG.info("Gave the router %s its external gateway", router["name"])
    if owned.mark_of(router):
        _tag(owned, "router", router)
    if not router.get("external_gateway_info"):
        LOG.warning("Pods reach nothing outside until you add --external-network.")
    return router


def _ensure_pool(owned: OwnedResources, pool: SubnetPool) -> str:
    if not pool.is_ours:
        return pool.id
    fields = {"prefixes": list(pool.prefixes), "default_prefixlen": pool.prefix_length}
    if pool.id:
        raw = owned.neutron.get("subnetpool", pool.id)
        if SubnetPool.parse(raw, is_ours=True) != pool:
            owned.neutron.update("subnetpool", pool.id, **fields)
            LOG.info("The subnet pool %s now has %s", pool.name, ", ".join(pool.prefixes))
    else:
        raw = _create(owned, "subnetpool", POOL_PURPOSE, name=pool.name, **fields)
    _tag(owned, "subnetpool", raw)
    return str(raw["id"])


def _ensure_subnets(owned: OwnedResources, purpose: str, wanted: Subnets) -> Selection:
    if wanted.existing:
        return wanted.existing
    subnet_fields: dict[Range, Json] = {cidr: {} for cidr in wanted.own_ranges}
    if purpose == NODES:
        # Neutron's own gateway for IPv6 is the address that a forwarding host takes for itself.
        subnet_fields = {cidr: {"gateway_ip": str(cidr[1])} for cidr in wanted.own_ranges}
    return _ensure_network(owned, purpose, subnet_fields)


def _ensure_network(
    owned: OwnedResources, purpose: str, subnet_fields: Mapping[Range, Json]
) -> Selection:
    """Ensure the network of this purpose, with a subnet for each range whose family it lacks."""
    by_family = {raw["ip_version"]: raw for raw in reversed(owned.fetch("subnet", purpose))}
    network = _ensure(owned, "network", purpose)
    for cidr, fields in subnet_fields.items():
        if cidr.version not in by_family:
            by_family[cidr.version] = _create(
                owned,
                "subnet",
                purpose,
                name=f"{_NAMES[purpose]}-v{cidr.version}",
                network_id=network["id"],
                ip_version=cidr.version,
                cidr=str(cidr),
                enable_dhcp=False,  # Without DHCP, there is no metadata port for pods to reach.
                **fields,
            )
    for subnet in by_family.values():
        _tag(owned, "subnet", subnet)
    everything = Selection(networks.read_network(owned.neutron, network["id"]), is_whole=True)
    return everything.only(by_family[family]["id"] for family in sorted(by_family))


def _ensure_pod_groups(
    owned: OwnedResources, plan: BootstrapPlan, ranges: Iterable[str]
) -> Sequence[str]:
    """Return the pods' security groups. Make the cluster's own group admit these ranges.

    The ranges include their VMs. Neutron's default rules let everything out.
    """
    marked_ids = {group["id"] for group in owned.fetch("security_group", PODS)}
    if plan.pod_groups and marked_ids.isdisjoint(plan.pod_groups):
        if plan.nodes:
            LOG.warning("Check that pod_security_groups admit: %s", ", ".join(ranges))
        return plan.pod_groups
    group = _ensure(owned, "security_group", PODS)
    admitted = [
        ip_network(rule["remote_ip_prefix"], strict=False)
        for rule in group["security_group_rules"]
        if rule["direction"] == "ingress" and not rule["protocol"] and rule["remote_ip_prefix"]
    ]
    for cidr in map(ip_network, dict.fromkeys(ranges)):
        if cidr not in admitted:
            owned.neutron.create(
                "security_group_rule",
                security_group_id=group["id"],
                direction="ingress",
                ethertype=f"IPv{cidr.version}",
                remote_ip_prefix=str(cidr),
            )
            LOG.info("Admitted %s to the security group %s", cidr, group["name"])
    return plan.pod_groups or [group["id"]]


def _ensure_node_group(owned: OwnedResources) -> str:
    """Return the id of the nodes' security group, which starts without ingress rules.

    A cloud may give each new group ingress rules, so the group has a temporary name until those
    are deleted. Rules that are added later are the operator's, and stay.
    """
    kind, unfinished = "security_group", f"{_NAMES[NODES]}-pending"
    found = owned.fetch(kind, NODES)
    group = found[0] if found else stateful_groups.create(owned, NODES, None, unfinished)
    if group["name"] == unfinished:
        for rule in group["security_group_rules"]:
            if rule["direction"] == "ingress":
                owned.neutron.delete_if_exists("security_group_rule", rule["id"])
        owned.neutron.update(kind, group["id"], name=_NAMES[NODES])
        LOG.info("Created the security group %s (%s)", _NAMES[NODES], group["id"])
    _tag(owned, kind, group)
    return str(group["id"])


def _ensure(owned: OwnedResources, kind: str, purpose: str) -> Json:
    found = owned.fetch(kind, purpose)
    resource = found[0] if found else _create(owned, kind, purpose, name=_NAMES[purpose])
    _tag(owned, kind, resource)
    return resource


def _tag(owned: OwnedResources, kind: str, resource: Json) -> None:
    owned.ensure_tags(kind, resource["id"], frozenset(resource.get("tags", ())))


def _create(owned: OwnedResources, kind: str, purpose: str, /, **fields: object) -> Json:
    if kind == "security_group":
        made = stateful_groups.create(owned, purpose, None, str(fields["name"]))
    else:
        made = owned.create(kind, purpose, **fields)
    LOG.info("Created the %s %s (%s)", kind.replace("_", " "), made["name"], made["id"])
    return made
