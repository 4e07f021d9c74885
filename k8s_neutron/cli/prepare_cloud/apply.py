"""Carries out a plan. A second run finishes an interrupted one, since each plans afresh."""

import logging
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from k8s_neutron.cli.prepare_cloud import credential_file
from k8s_neutron.cli.prepare_cloud.clouds_yaml import CloudAddress
from k8s_neutron.cli.prepare_cloud.plan import CloudPlan
from k8s_neutron.cloud import login
from k8s_neutron.cloud.session import Json, Session
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.runtime.outcome import BadSetting

LOG = logging.getLogger(__name__)

_SECONDS_OF_REVOCATION = 2  # Keystone revokes the tokens of the second in which a password changes.


def run(session: Session, plan: CloudPlan, address: CloudAddress, credential_name: str) -> None:
    if not plan.needs_credential:
        _grant_roles(session, plan, _ensure_project(session, plan), str(plan.user_id))
        return
    # Keystone tells the secret only once, so the file has to be writable before anything is made.
    with _new_private_file(plan.request.output) as file:
        project_id = _ensure_project(session, plan)
        # Only a user can create its own credential. The password has no other use, and is not kept.
        password = f"Aa1-{secrets.token_hex(24)}"  # A cloud may ask for each class of character.
        user_id = _ensure_user(session, plan, password)
        _grant_roles(session, plan, project_id, user_id)
        auth = {"user_id": user_id, "password": password, "project_id": project_id}
        path = f"users/{user_id}/application_credentials"
        made = _create(_log_in(address, auth), path, name=credential_name)
        lines = credential_file.fixed_lines(plan.request, address)
        lines += credential_file.lines_with_ids(
            plan.request, project_id, made["id"], made["secret"]
        )
        file.write("\n".join(lines) + "\n")
    LOG.info("Wrote the application credential %s to %s", credential_name, plan.request.output)


def _ensure_project(session: Session, plan: CloudPlan) -> str:
    """Create the project if it is missing, raise its quotas, and return its id."""
    project_id, name = plan.project_id, plan.request.project
    if project_id is None:
        project_id = str(_create(session, "projects", name=name, domain_id=plan.domain_id)["id"])
        LOG.info("Created the project %s (%s)", name, project_id)
    if plan.neutron_quotas:
        session.neutron("PUT", f"quotas/{project_id}", {"quota": plan.neutron_quotas})
        LOG.info("Raised Neutron's quotas: %s", _listed(plan.neutron_quotas))
    if plan.octavia_quotas:
        session.octavia("PUT", f"quotas/{project_id}", {"quota": plan.octavia_quotas})
        LOG.info("Raised Octavia's quotas: %s", _listed(plan.octavia_quotas))
    return project_id


def _ensure_user(session: Session, plan: CloudPlan, password: str) -> str:
    """Give the user this password, and return its id. Its earlier credentials stay valid."""
    if plan.user_id:
        session.change_keystone("PATCH", f"users/{plan.user_id}", {"user": {"password": password}})
        time.sleep(_SECONDS_OF_REVOCATION)
        return plan.user_id
    user = _create(
        session,
        "users",
        name=plan.request.user,
        domain_id=plan.domain_id,
        description=plan.request.user_mark,
        password=password,
        options={"ignore_change_password_upon_first_use": True},
    )
    LOG.info("Created the user %s (%s)", user["name"], user["id"])
    return str(user["id"])


def _grant_roles(session: Session, plan: CloudPlan, project_id: str, user_id: str) -> None:
    for name, role_id in plan.roles.items():
        session.change_keystone("PUT", f"projects/{project_id}/users/{user_id}/roles/{role_id}")
        LOG.info("Gave the user the role %s", name)


def _log_in(address: CloudAddress, auth: Mapping[str, str]) -> Session:
    settings = CloudSettings(
        auth={"auth_type": "password", "auth_url": address.auth_url, **auth},
        ca_file=address.ca_file,
        insecure=address.is_insecure,
    )
    return Session(login.prepare(settings))


def _create(session: Session, path: str, **fields: object) -> Json:
    kind = path.rpartition("/")[2].removesuffix("s")
    made: Json = session.change_keystone("POST", path, {kind: fields})[kind]
    return made


@contextmanager
def _new_private_file(path: Path) -> Iterator[TextIO]:
    """Create a file that only its owner can read, and remove it if the work fails."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        fix = "Name another file."
        raise BadSetting("--output", f"cannot create {path}: {error.strerror}. {fix}") from None
    try:
        with os.fdopen(descriptor, "w") as file:
            yield file
    except BaseException:
        path.unlink()
        raise


def _listed(quotas: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {limit}" for name, limit in quotas.items())
