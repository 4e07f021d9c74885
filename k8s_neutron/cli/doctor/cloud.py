"""Checks the login to the cloud, and what the cloud offers to the project."""

import contextlib

from k8s_neutron.cli import quotas
from k8s_neutron.cli.cloud_view import PORT, CloudView
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import layout
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Checklist, Finding, Findings
from k8s_neutron.cloud.neutron.ports import ROLE_FIX
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.session import NotInCatalog
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION, PROVIDER_OPTION, SUBNET_OPTION
from k8s_neutron.handlers.service.spec.load_balancer import Defaults
from k8s_neutron.runtime.outcome import Outage, Problem

_SHARE_THAT_WARNS = 0.8
_NO_CLUSTER = ""  # These checks read no mark, and so need no Kubernetes.


def examine(checklist: Checklist, connections: Connections) -> None:
    has_login = checklist.check("login", lambda: _login(connections))
    failed_check = None if has_login else "login"

    def cloud() -> CloudView:
        return connections.cloud(_NO_CLUSTER)

    checklist.check("roles", lambda: _roles(connections, cloud()), failed_check)
    checklist.check("extensions", lambda: _extensions(cloud(), connections.settings), failed_check)
    checklist.check("provider", lambda: check_provider(cloud(), connections.settings), failed_check)
    checklist.check("quotas", lambda: _quotas(cloud()), failed_check)
    layout.examine(checklist, connections, failed_check)


def _login(connections: Connections) -> Findings:
    connections.neutron.extensions()
    yield Finding(OK, f"Neutron answers for the project {connections.neutron.project_name}.")


def _roles(connections: Connections, cloud: CloudView) -> Findings:
    """Check the user's roles. A cloud may give the rights to other roles, so evidence wins."""
    roles = connections.session.roles()
    if roles is None:
        yield Finding(SKIP, "This kind of login shows no roles.")
        return

    def lacks(role: str) -> bool:
        return roles.isdisjoint({role, "admin"})

    if lacks("member"):
        add = f"openstack role add --user USER --project {cloud.neutron.project_name} member"
        yield Finding(FAIL, f"The user is no member of the project. Add the role: {add}")
    if not connections.settings.pods.nested.is_default:
        # Neutron shows a port's binding only to a user who may bind ports.
        ports = cloud.all(PORT)
        sees_bindings = any("binding:vif_type" in port.raw for port in ports)
        may_bind = sees_bindings if ports else not lacks("service")
        if not may_bind:
            yield Finding(FAIL, f"The user may not bind ports to hosts. {ROLE_FIX}")
    if connections.settings.services.subnets:  # Octavia refuses this if the user lacks a role.
        with contextlib.suppress(Outage, NotInCatalog):  # The check provider reports these.
            cloud.octavia.send("GET", "loadbalancers", project_id=cloud.neutron.project_id, limit=1)
    yield Finding(OK, f"The user has the roles: {', '.join(sorted(roles))}.")


def _extensions(cloud: CloudView, settings: ControllerSettings) -> Findings:
    pods, topology = settings.pods, settings.topology
    is_nested = pods.nested.is_default or bool(pods.nested.subnets)
    needs = (
        ("binding", True, "pods' ports"),
        ("security-group", True, "pods' ports"),
        ("port-security", True, "NetworkPolicies"),
        ("standard-attr-description", True, "the marks on resources"),
        ("standard-attr-tag", True, "the tags on resources"),
        ("router", bool(topology.router), "pod_router"),
        ("subnet_allocation", topology.per_namespace, "pod_subnet_pool"),
        ("address-group", bool(pods.address_groups), "use_address_groups"),
        ("trunk", is_nested, "nodes that are VMs"),
    )
    present, fix = cloud.neutron.extensions(), "The cloud's administrator can enable it."
    for alias, is_needed, feature in needs:
        if is_needed and alias not in present:
            yield Finding(FAIL, f"Neutron lacks the extension {alias}, for {feature}. {fix}")
    if "qos" not in present:
        yield Finding(WARN, f"Neutron lacks the extension qos, for pods' bandwidth. {fix}")
    yield Finding(OK, "Neutron has all that this configuration needs.")


def check_provider(cloud: CloudView, settings: ControllerSettings) -> Findings:
    services = settings.services
    try:
        present = cloud.octavia.providers()
    except Problem as problem:
        yield _without_octavia(problem, is_needed=bool(services.subnets))
        return
    choices = f"Octavia has: {', '.join(present)}."
    if services.subnets or services.provider:
        name = Defaults.read(services).provider.name
        if name not in present:
            yield Finding(FAIL, f"Services are to use {name}. {choices} Set {PROVIDER_OPTION}.")
        for_ingress = providers.named(services.ingress_provider, INGRESS_PROVIDER_OPTION)
        if for_ingress.name not in present or not for_ingress.is_proxy:
            message = f"Ingresses cannot be served by {for_ingress.name}."
            fix = f"For Ingresses, set {INGRESS_PROVIDER_OPTION} to a proxy."
            yield Finding(WARN, f"{message} {choices} {fix}")
    yield Finding(OK, choices)


def _without_octavia(problem: Problem, is_needed: bool) -> Finding:
    message = f"Load balancers need Octavia, although pods reach Services without it. {problem}"
    if not isinstance(problem, NotInCatalog):
        return Finding(FAIL if is_needed else WARN, message)
    if is_needed:
        return Finding(FAIL, f"{message}. If the cloud has no Octavia, unset {SUBNET_OPTION}.")
    return Finding(OK, "The cloud has no Octavia, so only pods and nodes reach Services.")


def _quotas(cloud: CloudView) -> Findings:
    usages = quotas.read(cloud)
    for resource, used, limit, command in usages:
        if used >= limit * _SHARE_THAT_WARNS:
            is_fatal = used >= limit and resource != "router"  # Most namespaces need none.
            message = f"The project has used {used} of its {limit} for {resource}."
            yield Finding(FAIL if is_fatal else WARN, f"{message} Raise it: {command}")
    if usages:
        yield Finding(OK, f"No quota is over {_SHARE_THAT_WARNS:.0%} used.")
    else:
        yield Finding(OK, "Neutron reports no limit.")
