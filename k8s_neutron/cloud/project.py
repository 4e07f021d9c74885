"""Which project our resources are in."""

import contextlib
import re
import urllib.parse

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.session import CloudError, Json, Session
from k8s_neutron.runtime.outcome import BadSetting

_OPTION = "[neutron_defaults] project"


def open_neutron(session: Session, wanted: str | None) -> Neutron:
    own_id, own_name = session.scope()
    if own_id and (not wanted or wanted in (own_id, own_name)):
        return Neutron(session, own_id, own_name or own_id)
    if not wanted:
        raise BadSetting(session.source, "the login is for no project. Set project_name.")
    if not own_id and re.fullmatch(r"[0-9a-f-]{32,36}", wanted):
        return Neutron(session, wanted, wanted)  # There may be no Keystone to ask.
    found = _projects(session, wanted)
    if len(found) > 1:
        raise BadSetting(_OPTION, f"{len(found)} projects are called {wanted!r}. Write the id.")
    if not found:
        fix = f"Give the user a role in it, or remove the option to use {own_name}."
        raise BadSetting(_OPTION, f"this user sees no project {wanted!r}. {fix}")
    return Neutron(session, found[0]["id"], found[0]["name"])


def _projects(session: Session, wanted: str) -> list[Json]:
    """Only an administrator may look beyond the projects in which they have a role."""
    with contextlib.suppress(CloudError):
        return [session.keystone(f"projects/{urllib.parse.quote(wanted, safe='')}")["project"]]
    try:
        visible = session.keystone("projects", name=wanted)["projects"]
    except CloudError:
        visible = session.keystone("auth/projects")["projects"]
    return [project for project in visible if wanted in (project["id"], project["name"])]
