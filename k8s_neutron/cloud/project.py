"""Finds the OpenStack project that holds the cluster's resources."""

import contextlib
import re
import urllib.parse

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.session import CloudError, Json, Session
from k8s_neutron.runtime.outcome import BadSetting

_OPTION = "[neutron_defaults] project"


def open_neutron(session: Session, name_or_id: str | None) -> Neutron:
    """Return a Neutron client for the named project, or by default for the login's project."""
    own_id, own_name = session.scope()
    if own_id and (not name_or_id or name_or_id in (own_id, own_name)):
        return Neutron(session, own_id, own_name or own_id)
    if not name_or_id:
        raise BadSetting(session.source, "the login is for no project. Set project_name.")
    if not own_id and re.fullmatch(r"[0-9a-f-]{32,36}", name_or_id):
        return Neutron(session, name_or_id, name_or_id)  # There may be no Keystone to ask.
    found = _projects(session, name_or_id)
    if len(found) > 1:
        raise BadSetting(_OPTION, f"{len(found)} projects are called {name_or_id!r}. Write the id.")
    if not found:
        fix = f"Give the user a role in it, or remove the option to use {own_name}."
        raise BadSetting(_OPTION, f"this user sees no project {name_or_id!r}. {fix}")
    return Neutron(session, found[0]["id"], found[0]["name"])


def _projects(session: Session, name_or_id: str) -> list[Json]:
    """Return the projects with this id or name that the user can see.

    Only an administrator may look beyond the projects in which they have a role.
    """
    with contextlib.suppress(CloudError):
        return [session.keystone(f"projects/{urllib.parse.quote(name_or_id, safe='')}")["project"]]
    try:
        visible = session.keystone("projects", name=name_or_id)["projects"]
    except CloudError:
        visible = session.keystone("auth/projects")["projects"]
    return [project for project in visible if name_or_id in (project["id"], project["name"])]
