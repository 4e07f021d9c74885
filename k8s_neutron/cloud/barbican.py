"""Stores the certificates of Ingresses in Barbican.

A secret has no description, so its name holds the mark.
"""

import base64
import logging
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Protocol

from k8s_neutron.cloud.mark import INGRESS, OwnedResources
from k8s_neutron.cloud.owner_keys import owner_in
from k8s_neutron.cloud.projects_cache import ProjectsCache
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_PAGE = 100
_MAX_PAGES = 1000


class Barbican(Protocol):
    """The part of a Session that sends requests to Barbican."""

    def has_barbican(self) -> bool: ...

    def barbican(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json: ...


class Pkcs12Bundle(NamedTuple):
    """A certificate chain with its private key, in the format that Octavia reads."""

    digest: str  # The hash of the certificate chain.
    pkcs12: bytes

    def __repr__(self) -> str:
        return f"Pkcs12Bundle({self.digest})"  # The rest holds a private key.


class StoredCertificate(NamedTuple):
    """A Barbican secret that holds a Pkcs12Bundle with this digest."""

    ref: str
    digest: str

    @property
    def id(self) -> str:
        return self.ref.rpartition("/")[2]


class Certificates(ProjectsCache[StoredCertificate]):
    """The Barbican secrets of each Ingress. Calls for one owner must not overlap."""

    def __init__(self, barbican: Barbican | None, owned: OwnedResources) -> None:
        super().__init__(owned)
        self._barbican = barbican

    @property
    def is_available(self) -> bool:
        return self._barbican is not None and self._barbican.has_barbican()

    def resync(self) -> None:
        self._resync_projects("secrets", self._list)

    def ensure(self, owner: str, bundle: Pkcs12Bundle) -> str:
        """Store the bundle unless Barbican has it, and return the reference for a listener."""
        if ref := _ref_of(bundle, self.cached(owner)):
            return ref
        known = self._fetch(owner)
        if ref := _ref_of(bundle, known):
            return ref
        self._store(owner, known)  # The create may succeed, and its answer be lost.
        body = {
            "name": self._owned.description(INGRESS, f"{owner}/{bundle.digest}"),
            "secret_type": "opaque",
            "payload": base64.b64encode(bundle.pkcs12).decode(),
            "payload_content_type": "application/octet-stream",
            "payload_content_encoding": "base64",
        }
        secret_ref = self._send(self._owned.project_of(owner), "POST", "secrets", body)[
            "secret_ref"
        ]
        created = StoredCertificate(secret_ref, bundle.digest)
        LOG.info("Stored a certificate as the secret %s", created.id)
        self._store(owner, (*known, created))
        return created.ref

    def keep_only(self, owner: str, refs: Collection[str]) -> None:
        """Delete each secret of the owner that is not among these references."""
        known = self.cached(owner)
        if not self.may_exist(owner) or (known and all(stored.ref in refs for stored in known)):
            return
        for stored in self._fetch(owner):
            if stored.ref not in refs:
                self.delete(owner, stored.id)
        self._store(
            owner, tuple(stored for stored in self.cached(owner) if stored.ref in refs) or None
        )

    def delete(self, owner: str, secret_id: str) -> None:
        try:
            self._send(self._owned.project_of(owner), "DELETE", f"secrets/{secret_id}")
        except CloudError as error:
            if error.status != 404:
                raise
        LOG.info("Deleted the secret %s", secret_id)

    def _list(self, project: str) -> list[tuple[str, StoredCertificate]]:
        try:
            return self._search(project, "") if self.is_available else []
        except CloudError as error:
            # A cluster without the role has stored none. One that has must not forget them.
            if error.status != 403 or self.owners():
                raise
            return []

    def _fetch(self, owner: str) -> tuple[StoredCertificate, ...]:
        listed = self._search(self._owned.project_of(owner), owner_in(owner))
        found = tuple(stored for its_owner, stored in listed if its_owner == owner)
        self._store(owner, found or None)
        return found

    def _search(self, project: str, owner: str) -> list[tuple[str, StoredCertificate]]:
        """Return the secrets whose owner starts with this text, each with its owner.

        Barbican lists only the secrets of the login's project, the oldest first.
        """
        pattern, found = self._owned.description(INGRESS, f"{owner}%"), []
        project_id = self._owned.neutron_in(project).project_id
        for offset in range(0, _PAGE * _MAX_PAGES, _PAGE):
            page = self._send(project, "GET", "secrets", name=pattern, limit=_PAGE, offset=offset)
            if "secrets" not in page:
                break
            for raw in page["secrets"]:
                mark, _, digest = (raw.get("name") or "").rpartition("/")
                ownership = {"description": mark, "project_id": project_id}
                if its_owner := self._owned.owner_of(ownership, INGRESS):
                    found.append((its_owner, StoredCertificate(raw["secret_ref"], digest)))
            if not page.get("next"):
                return found
        raise Outage(Reason.BARBICAN_UNAVAILABLE, "Barbican gives no complete list of secrets.")

    def _send(
        self, project: str, method: str, path: str, body: Json | None = None, **query: Any
    ) -> Json:
        assert self._barbican  # Callers have checked is_available, or have a secret from it.
        barbican = self._owned.tenants[project].apis if project else self._barbican
        return barbican.barbican(method, path, body, **query)


def exists(barbican: Barbican, secret_id: str) -> bool:
    try:
        return bool(barbican.barbican("GET", f"secrets/{secret_id}"))
    except CloudError as error:
        if error.status != 404:
            raise
        return False


def _ref_of(bundle: Pkcs12Bundle, certificates: Iterable[StoredCertificate]) -> str | None:
    return next((stored.ref for stored in certificates if stored.digest == bundle.digest), None)
