"""Reads the cloud, and decides what it lacks. Every refusal comes before the first change."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from k8s_neutron.cli.prepare_cloud import sizing
from k8s_neutron.cli.prepare_cloud.sizing import ClusterSize
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.session import Json, NotInCatalog, Session
from k8s_neutron.runtime.outcome import BadSetting

LOG = logging.getLogger(__name__)

_MARK = "k8s-neutron/1 purpose=controller project="  # This begins the user's description.
_MEMBER, _SERVICE, _LOAD_BALANCER_MEMBER = "member", "service", "load-balancer_member"
_ANY_PROJECT = "0" * 32  # The default quotas are read under some project's id.


@dataclass(frozen=True)
class CloudRequest:
    """What the administrator has asked for."""

    size: ClusterSize
    project: str
    user: str
    domain: str
    output: Path
    is_nested_only: bool = False
    is_quotas_only: bool = False
    wants_new_credential: bool = False
    cluster_project: str | None = None  # This is set only if project is a tenant project.

    @property
    def is_for_tenant(self) -> bool:
        return self.cluster_project is not None

    @property
    def user_mark(self) -> str:
        return _MARK + (self.cluster_project or self.project)


@dataclass(frozen=True)
class CloudPlan:
    """The changes that the cloud needs. An id of None means that the thing is yet to be made."""

    request: CloudRequest
    domain_id: str
    project_id: str | None
    neutron_quotas: Mapping[str, int]  # This field and the next have only the quotas that rise.
    octavia_quotas: Mapping[str, int]
    user_id: str | None = None
    roles: Mapping[str, str] = field(default_factory=dict)  # The ids of those to grant, by name.
    needs_credential: bool = False

    @property
    def is_empty(self) -> bool:
        changes = self.neutron_quotas, self.octavia_quotas, self.roles, self.needs_credential
        return bool(self.project_id) and not any(changes)


def make(session: Session, request: CloudRequest) -> CloudPlan:
    domain_id = _domain_id(session, request.domain)
    project = _find(session, "project", request.project, domain_id)
    if project is None and request.is_quotas_only:
        fix = "Name the cluster's project, or leave out --quotas-only."
        raise BadSetting("--project", f"there is no project {request.project}. {fix}")
    project_id = project["id"] if project else None
    path = f"quotas/{project_id}" if project_id else f"quotas/{_ANY_PROJECT}/default"
    provider, octavia_quotas = None, {}
    try:
        listed = session.octavia("GET", "providers")["providers"]
        provider = providers.preferred([raw["name"] for raw in listed])
        present = session.octavia("GET", path)["quota"]
        octavia_quotas = _raised(present, sizing.octavia_needs(request.size))
    except NotInCatalog:
        LOG.info("The cloud has no Octavia, so only pods and nodes will reach Services.")
    present = session.neutron("GET", path)["quota"]
    neutron_quotas = _raised(present, sizing.neutron_needs(request.size, provider))
    plan = CloudPlan(request, domain_id, project_id, neutron_quotas, octavia_quotas)
    return plan if request.is_quotas_only else _with_user(session, plan, bool(provider))


def _raised(present: Json, needs: dict[str, int]) -> dict[str, int]:
    """Return the quotas that are too low, with their new limits. A limit of -1 means none."""
    wanted = sizing.with_room(needs).items()
    limits = {name: limit for name, limit in present.items() if limit is not None}
    return {name: limit for name, limit in wanted if 0 <= limits.get(name, -1) < limit}


def _with_user(session: Session, plan: CloudPlan, has_octavia: bool) -> CloudPlan:
    request = plan.request
    user = _find(session, "user", request.user, plan.domain_id)
    if user and user.get("description") != request.user_mark:
        raise BadSetting(
            "--user",
            f"the user {request.user} exists, and prepare-cloud has not made it for the project "
            f"{request.cluster_project or request.project}. Choose another name, or keep that user "
            "with --quotas-only.",
        )
    if request.is_for_tenant and user is None:
        fix = "Name the controller's user, or first run this without --tenant-project."
        raise BadSetting("--user", f"there is no user {request.user}. {fix}")
    roles = _needed_roles(session, request, has_octavia)
    plan = replace(plan, user_id=user["id"] if user else None, roles=roles, needs_credential=True)
    if user and plan.project_id:
        path = f"projects/{plan.project_id}/users/{plan.user_id}/roles"
        granted = {role["id"] for role in session.keystone(path)["roles"]}
        plan = replace(
            plan,
            roles={name: role for name, role in roles.items() if role not in granted},
            needs_credential=_needs_credential(session, plan, list(roles.values())),
        )
    if plan.needs_credential:
        _require_new_file(request.output)
    return plan


def _needed_roles(session: Session, request: CloudRequest, has_octavia: bool) -> dict[str, str]:
    names = [_MEMBER]
    names += [] if request.is_nested_only and not request.is_for_tenant else [_SERVICE]
    names += [_LOAD_BALANCER_MEMBER] if has_octavia else []
    ids = {}
    for name in names:
        if found := session.keystone("roles", name=name)["roles"]:
            ids[name] = found[0]["id"]
        elif name == _LOAD_BALANCER_MEMBER:
            LOG.info("The cloud has no role %s, so Octavia has to accept the role member.", name)
        else:
            fix = f"Create it, and see docs/openstack.md: openstack role create {name}"
            raise BadSetting("Keystone", f"the cloud has no role {name}. {fix}")
    return ids


def _needs_credential(session: Session, plan: CloudPlan, role_ids: Sequence[str]) -> bool:
    """Return True unless a credential has all of the roles. Its roles can never change."""
    listed = session.keystone(f"users/{plan.user_id}/application_credentials")
    credentials = [
        raw for raw in listed["application_credentials"] if raw["project_id"] == plan.project_id
    ]
    if plan.request.wants_new_credential or not credentials:
        return True
    for credential in credentials:
        if {role["id"] for role in credential["roles"]}.issuperset(role_ids):
            message = "The user has the credential %s. If its file is lost, add --new-credential."
            LOG.info(message, credential["name"])
            return False
    LOG.warning("The user's credentials lack a role, so the controller needs a new credential.")
    return True


def _require_new_file(path: Path) -> None:
    if path.is_symlink() or path.exists():
        fix = "Move it away, or name another file for the new credential."
        raise BadSetting("--output", f"{path} exists. {fix}")
    if not path.parent.is_dir():
        raise BadSetting("--output", f"there is no directory {path.parent}. Create it.")


def _domain_id(session: Session, name_or_id: str) -> str:
    if name_or_id == "default":  # Every cloud has this id, whatever the domain's name.
        return name_or_id
    for domain in session.keystone("domains")["domains"]:
        if name_or_id.lower() in (domain["id"].lower(), domain["name"].lower()):
            return str(domain["id"])
    fix = "Choose from: openstack domain list"
    raise BadSetting("--domain", f"there is no domain {name_or_id}. {fix}")


def _find(session: Session, kind: str, name: str, domain_id: str) -> Json | None:
    """Return the project or user. Keystone ignores the case of a name."""
    listed: list[Json] = session.keystone(f"{kind}s", name=name, domain_id=domain_id)[f"{kind}s"]
    found = next((raw for raw in listed if raw["name"].lower() == name.lower()), None)
    if found and not found["enabled"]:
        fix = f"Choose another name, or enable it: openstack {kind} set --enable {found['id']}"
        raise BadSetting(f"--{kind}", f"the {kind} {name} is disabled. {fix}")
    return found
