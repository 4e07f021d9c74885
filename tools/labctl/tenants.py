"""Tenant projects, as the cloud's administrator makes them for a team, and removes them."""

from .layout import PROFILE
from .rest import keystone, neutron
from .seed import CONTROLLER_USER

PROJECT_ANNOTATION = "k8s-neutron.io/project"
MEMBER_ROLES = ("member", *(["load-balancer_member"] if PROFILE.has_octavia else []))


def create(name: str) -> str:
    """Returns the id of a project with Neutron's default quotas, and the controller's roles."""
    project: str = keystone.create("project", name=name, domain_id="default")["id"]
    (user,) = keystone.find("user", name=CONTROLLER_USER)
    for role_name in ("service", *MEMBER_ROLES):
        (role,) = keystone.find("role", name=role_name)
        keystone.call("PUT", f"projects/{project}/users/{user['id']}/roles/{role['id']}")
    return project


def delete(project: str) -> None:
    """Also deletes the default security group, which Neutron would keep for ever."""
    for group in neutron.find("security_group", project_id=project, name="default"):
        neutron.call("DELETE", f"security-groups/{group['id']}")
    if any(found["id"] == project for found in keystone.find("project")):
        keystone.call("DELETE", f"projects/{project}")
