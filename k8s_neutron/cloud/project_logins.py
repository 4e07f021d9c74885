"""Logs the controller's user in to tenant projects."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from keystoneauth1 import exceptions, identity, session

from k8s_neutron.cloud.session import Json, ProjectUnavailable, Session

_SECONDS_AFTER_REFUSAL = 10  # Each of a project's pods would ask Keystone again.
_REFUSALS = exceptions.Unauthorized, exceptions.Forbidden, exceptions.NotFound


class ApplicationCredential(NamedTuple):
    """A Keystone application credential, which is valid in just one project."""

    id: str
    secret: str

    def __repr__(self) -> str:
        return f"ApplicationCredential({self.id})"


# Takes a project's id and name, and raises ProjectUnavailable if there is no credential.
CredentialSource = Callable[[str, str], ApplicationCredential]


class KeystoneLogins:
    """Opens a session for each tenant project, beside the session of the cluster's project."""

    def __init__(self, own: Session, credential_of: CredentialSource) -> None:
        self._own = own
        self._credential_of = credential_of

    def projects(self) -> list[Json]:
        if self._own.roles() is None:  # The cloud has no Keystone.
            return []
        return list(self._own.keystone("auth/projects")["projects"])

    def open(self, project_id: str, name: str) -> Session:
        login = self._own.login
        own = login.session
        keystone = session.Session(
            auth=_ProjectPlugin(own, project_id, name, self._credential_of),
            session=own.session,
            verify=own.verify,
            cert=own.cert,
            timeout=own.timeout,
            app_name=own.app_name,
            app_version=own.app_version,
        )
        return self._own.with_login(replace(login, session=keystone))


class _ProjectPlugin(identity.BaseIdentityPlugin):
    """Exchanges the cluster's token for one of the project.

    Keystone exchanges no token of an application credential, so then each project needs its own.
    """

    def __init__(
        self, own: session.Session, project_id: str, name: str, credential_of: CredentialSource
    ) -> None:
        super().__init__(getattr(own.auth, "auth_url", None))
        self._own = own
        self._project_id = project_id
        self._name = name
        self._credential_of = credential_of
        self._refusal = ""
        self._refused_at = float("-inf")

    def get_auth_ref(self, session: session.Session) -> Any:
        if time.monotonic() - self._refused_at >= _SECONDS_AFTER_REFUSAL:
            try:
                return self._log_in(session)
            except ProjectUnavailable as refusal:
                self._refusal, self._refused_at = str(refusal), time.monotonic()
        raise ProjectUnavailable(self._refusal)

    def _log_in(self, keystone: session.Session) -> Any:
        own_plugin: Any = self._own.auth
        if not hasattr(own_plugin, "get_access"):
            raise ProjectUnavailable(f"The project {self._name} needs a login by Keystone.")
        own_access, url = own_plugin.get_access(self._own), str(self.auth_url)
        plugin: Any
        if getattr(own_access, "application_credential_id", None):
            credential = self._credential_of(self._project_id, self._name)
            plugin = identity.V3ApplicationCredential(
                url,
                application_credential_id=credential.id,
                application_credential_secret=credential.secret,
            )
        else:
            plugin = identity.Token(url, own_access.auth_token, project_id=self._project_id)
        try:
            access = plugin.get_auth_ref(keystone)
        except _REFUSALS:
            raise ProjectUnavailable(
                f"Keystone refuses the controller's login to the project {self._name}. "
                "Check that the project exists and is enabled, and that the controller's user has "
                "its roles and any credential there: see docs/projects.md."
            ) from None
        if access.project_id != self._project_id:
            fix = "Replace it with one that was created in that project."
            cause = f"The credential for the project {self._name} belongs to another project."
            raise ProjectUnavailable(f"{cause} {fix}")
        return access
