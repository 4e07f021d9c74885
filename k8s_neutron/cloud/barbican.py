"""Ingresses' certificates in Barbican. A secret has no description, so its name is the mark."""

import base64
import logging
from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import INGRESS, Mark
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_PAGE = 100
_MOST_PAGES = 1000


class Barbican(Protocol):
    def has_barbican(self) -> bool: ...

    def barbican(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json: ...


class Pkcs12Bundle(NamedTuple):
    digest: str  # Of its certificates.
    pkcs12: bytes

    def __repr__(self) -> str:
        return f"Bundle({self.digest})"  # The rest holds a private key.


class StoredCertificate(NamedTuple):
    ref: str
    digest: str

    @property
    def id(self) -> str:
        return self.ref.rpartition("/")[2]


class Certificates(ResourceCache[StoredCertificate]):
    """Calls for one owner must not overlap."""

    def __init__(self, barbican: Barbican | None, cluster: str) -> None:
        super().__init__()
        self._barbican = barbican
        self._cluster = cluster

    @property
    def is_available(self) -> bool:
        return self._barbican is not None and self._barbican.has_barbican()

    def resync(self) -> None:
        self._resync(self._list)

    def ensure(self, owner: str, bundle: Pkcs12Bundle) -> str:
        """Returns the reference that a listener takes."""
        for look in (self.cached, self._find):
            for stored in look(owner):
                if stored.digest == bundle.digest:
                    return stored.ref
        known = self.cached(owner)
        self._store(owner, known)
        body = {
            "name": str(Mark(self._cluster, INGRESS, f"{owner}/{bundle.digest}")),
            "secret_type": "opaque",
            "payload": base64.b64encode(bundle.pkcs12).decode(),
            "payload_content_type": "application/octet-stream",
            "payload_content_encoding": "base64",
        }
        made = StoredCertificate(self._send("POST", "secrets", body)["secret_ref"], bundle.digest)
        LOG.info("Stored a certificate as the secret %s", made.id)
        self._store(owner, (*known, made))
        return made.ref

    def keep_only(self, owner: str, refs: Collection[str]) -> None:
        known = self.cached(owner)
        if not self.may_exist(owner) or (known and all(stored.ref in refs for stored in known)):
            return
        for stored in self._find(owner):
            if stored.ref not in refs:
                self.delete(stored.id)
        self._store(
            owner, tuple(stored for stored in self.cached(owner) if stored.ref in refs) or None
        )

    def delete(self, secret_id: str) -> None:
        try:
            self._send("DELETE", f"secrets/{secret_id}")
        except CloudError as error:
            if error.status != 404:
                raise
        LOG.info("Deleted the secret %s", secret_id)

    def _list(self) -> list[tuple[str, StoredCertificate]]:
        try:
            return self._search("") if self.is_available else []
        except CloudError as error:
            # A cluster without the role has stored none. One that has must not forget them.
            if error.status != 403 or self.owners():
                raise
            return []

    def _find(self, owner: str) -> tuple[StoredCertificate, ...]:
        found = tuple(stored for its_owner, stored in self._search(owner) if its_owner == owner)
        self._store(owner, found or None)
        return found

    def _search(self, owner: str) -> list[tuple[str, StoredCertificate]]:
        """Barbican lists those of the login's project alone, the oldest first."""
        pattern, found = str(Mark(self._cluster, INGRESS, f"{owner}%")), []
        for offset in range(0, _PAGE * _MOST_PAGES, _PAGE):
            page = self._send("GET", "secrets", name=pattern, limit=_PAGE, offset=offset)
            if "secrets" not in page:
                break
            for raw in page["secrets"]:
                mark = Mark.parse(raw.get("name"))
                if mark and mark.owner and (mark.cluster, mark.purpose) == (self._cluster, INGRESS):
                    its_owner, _, digest = mark.owner.partition("/")
                    found.append((its_owner, StoredCertificate(raw["secret_ref"], digest)))
            if not page.get("next"):
                return found
        raise Outage(Reason.BARBICAN_UNAVAILABLE, "Barbican's list of secrets is not one.")

    def _send(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        assert self._barbican  # Or else there is nothing to send.
        return self._barbican.barbican(method, path, body, **query)


def exists(barbican: Barbican, secret_id: str) -> bool:
    try:
        return bool(barbican.barbican("GET", f"secrets/{secret_id}"))
    except CloudError as error:
        if error.status != 404:
            raise
        return False
