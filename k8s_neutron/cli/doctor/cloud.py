"""Checks of the cloud itself: the login, and what it offers to the project."""

from k8s_neutron.cli import quotas
from k8s_neutron.cli.cloud_view import PORT, CloudView
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import layout
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Chart, Finding, Findings
from k8s_neutron.cloud.neutron.ports import ROLE_FIX
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION, PROVIDER_OPTION
from k8s_neutron.handlers.service.spec.load_balancer import Defaults
from k8s_neutron.runtime.outcome import Problem

_SHARE_THAT_WARNS = 0.8
_NO_CLUSTER = ""  # These checks read no mark, and so need no Kubernetes.


def examine(chart: Chart, connections: Connections) -> None:
    lacking = None if chart.check("login", lambda: _login(connections)) else "login"
    chart.check("roles", lambda: _roles(connections, connections.cloud(_NO_CLUSTER)), lacking)
    chart.check(
        "extensions",
        lambda: _extensions(connections.cloud(_NO_CLUSTER), connections.settings),
        lacking,
    )
    chart.check(
        "provider", lambda: _provider(connections.cloud(_NO_CLUSTER), connections.settings), lacking
    )
    chart.check("quotas", lambda: _quotas(connections.cloud(_NO_CLUSTER)), lacking)
    layout.examine(chart, connections, lacking)


def _login(connections: Connections) -> Findings:
    connections.neutron.extensions()
    yield Finding(OK, f"Neutron answers for the project {connections.neutron.project_name}.")


def _roles(connections: Connections, cloud: CloudView) -> Findings:
    """A cloud's policy may give the rights to other roles, so what can be seen counts first."""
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
        shown = ["binding:vif_type" in each.raw for each in cloud.all(PORT)]
        if not any(shown) and (shown or lacks("service")):
            yield Finding(FAIL, f"The user may not bind ports to hosts. {ROLE_FIX}")
    if connections.settings.services.subnets:
        cloud.octavia.send("GET", "loadbalancers", project_id=cloud.neutron.project_id, limit=1)
    yield Finding(OK, f"The user has: {', '.join(sorted(roles))}.")


def _extensions(cloud: CloudView, settings: ControllerSettings) -> Findings:
    pods, layout = settings.pods, settings.topology
    is_nested = pods.nested.is_default or bool(pods.nested.subnets)
    needs = (
        ("binding", True, "pods' ports"),
        ("security-group", True, "pods' ports"),
        ("port-security", True, "NetworkPolicies"),
        ("standard-attr-description", True, "our marks"),
        ("standard-attr-tag", True, "our tags"),
        ("router", bool(layout.router), "pod_router"),
        ("subnet_allocation", layout.per_namespace, "pod_subnet_pool"),
        ("address-group", bool(pods.address_groups), "use_address_groups"),
        ("trunk", is_nested, "nodes that are VMs"),
    )
    present, fix = cloud.neutron.extensions(), "The cloud's administrator can enable it."
    for alias, is_needed, what in needs:
        if is_needed and alias not in present:
            yield Finding(FAIL, f"Neutron lacks the extension {alias}, for {what}. {fix}")
    if "qos" not in present:
        yield Finding(WARN, f"Neutron lacks the extension qos, for pods' bandwidth. {fix}")
    yield Finding(OK, "Neutron has all that this configuration needs.")


def _provider(cloud: CloudView, settings: ControllerSettings) -> Findings:
    given = settings.services
    try:
        present = cloud.octavia.providers()
    except Problem as problem:
        yield Finding(FAIL if given.subnets else WARN, f"Services need Octavia. {problem}")
        return
    has = f"Octavia has: {', '.join(present)}."
    if given.subnets or given.provider:
        if (name := Defaults.read(given).provider.name) not in present:
            yield Finding(FAIL, f"Services are to use {name}. {has} Set {PROVIDER_OPTION}.")
        for_ingress = providers.named(given.ingress_provider, INGRESS_PROVIDER_OPTION)
        if for_ingress.name not in present or not for_ingress.is_proxy:
            flaw = f"Ingresses cannot be served by {for_ingress.name}."
            yield Finding(WARN, f"{flaw} {has} For them, set {INGRESS_PROVIDER_OPTION} to a proxy.")
    yield Finding(OK, has)


def _quotas(cloud: CloudView) -> Findings:
    usages = quotas.read(cloud)
    for resource, used, limit, command in usages:
        if used >= limit * _SHARE_THAT_WARNS:
            is_fatal = used >= limit and resource != "router"  # Only bootstrap makes one.
            said = f"The project has used {used} of its {limit} for {resource}. Raise it: {command}"
            yield Finding(FAIL if is_fatal else WARN, said)
    said = f"None is over {_SHARE_THAT_WARNS:.0%} used."
    yield Finding(OK, said if usages else "Neutron tells of no limit.")
