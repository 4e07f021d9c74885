"""The only writer of the record of grants, in memory and in its ConfigMap."""

import contextlib
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace

from k8s_neutron.controller.context import Context
from k8s_neutron.kube import grant_record
from k8s_neutron.kube.grant import GrantSpec, InvalidGrant
from k8s_neutron.kube.grant_record import CloudNames, GrantRecord
from k8s_neutron.kube.network_grant import NetworkGrant
from k8s_neutron.kube.optional_informer import OptionalInformer


class GrantsInForce:
    """Replaces a grant's version only by a good one. What that no longer names is withdrawn."""

    def __init__(self, context: Context, informer: OptionalInformer[NetworkGrant]) -> None:
        self._kube = context.kube
        self._offers = context.offers
        self._pod_bridge = context.settings.pods.bridge
        self._informer = informer
        self._lock = threading.Lock()
        self._stored: GrantRecord | None = self.record
        informer.add_batch_handler(self._follow)

    @property
    def record(self) -> GrantRecord:
        return self._offers.record

    def has(self, listed: NetworkGrant) -> bool:
        """Return True if this very version is in force."""
        grant = self.record.grants.get(listed.name)
        return grant is not None and grant.spec == listed.spec

    def has_latest(self, name: str) -> bool:
        listed = self._informer.get(name)
        return listed is not None and self.has(listed)

    def parse(self, listed: NetworkGrant) -> GrantSpec:
        """Return the version as a GrantSpec, or raise InvalidGrant. This asks no API."""
        grant = GrantSpec.parse(listed.name, listed.spec)
        if any(entry.startswith(f"{self._pod_bridge}:") for entry in grant.vlans):
            raise InvalidGrant("bridges", f"{self._pod_bridge} has the pods' ports. Name another.")
        return grant

    def fits(self, grant: GrantSpec) -> bool:
        """Return True if the record has room for the version."""
        grants = {**self.record.grants, grant.name: grant}
        return grant_record.size_of(grants.values()) <= grant_record.MOST_BYTES

    def accept(self, grants: Iterable[GrantSpec]) -> None:
        """Put the versions in force, except those that have been edited or deleted meanwhile."""
        with self._lock:
            self._put(grants, gone=())

    def note_setup(self, names: CloudNames, connected: Mapping[str, str]) -> None:
        """Record what is about to be set up, so that it is undone if no grant comes to offer it."""
        with self._lock:
            record = self.record
            withdrawn = (record.withdrawn | names) - CloudNames.of(record.grants.values())
            record = GrantRecord(record.grants, withdrawn, {**record.connected, **connected})
            self._offers.set_record(record)

    def forget(self, names: CloudNames, subnet_ids: Iterable[str] = ()) -> None:
        """Drop withdrawn names, and subnets that are no longer the controller's to disconnect."""
        with self._lock:
            record, ids = self.record, set(subnet_ids)
            connected = {key: value for key, value in record.connected.items() if key not in ids}
            record = replace(record, withdrawn=record.withdrawn - names, connected=connected)
            self._offers.set_record(record)

    def store(self) -> None:
        """Write the ConfigMap if it is behind. Calls must not overlap."""
        if (record := self.record) != self._stored:
            self._stored = None  # The reply may be lost.
            grant_record.write(self._kube, record)
            self._stored = record

    def check_stored(self) -> None:
        """Read the ConfigMap, so that the next store() undoes an edit or a deletion."""
        if self.record != GrantRecord():
            self._stored = grant_record.read(self._kube)

    def _follow(self, names: Iterable[str]) -> None:
        with self._lock:
            grants, changed = self.record.grants, []
            for listed in filter(None, map(self._informer.get, names)):
                if self.has(listed):
                    continue
                with contextlib.suppress(InvalidGrant):  # The reconciler reports it.
                    grant = self.parse(listed)
                    if not _names_more(grant, grants.get(grant.name)):
                        changed.append(grant)
            is_known = self._informer.is_known
            gone = [name for name in grants if is_known and not self._informer.get(name)]
            if changed or gone:
                self._put(changed, gone)

    def _put(self, versions: Iterable[GrantSpec], gone: Iterable[str]) -> None:
        record = self.record
        grants = dict(record.grants)
        for name in gone:
            del grants[name]
        size = grant_record.size_of(grants.values())
        for grant in versions:
            listed, old = self._informer.get(grant.name), grants.get(grant.name)
            growth = grant_record.size_of([grant]) - grant_record.size_of([old] if old else [])
            if listed and listed.spec == grant.spec and size + growth <= grant_record.MOST_BYTES:
                grants[grant.name] = grant
                size += growth
        withdrawn = record.names - CloudNames.of(grants.values())
        self._offers.set_record(replace(record, grants=grants, withdrawn=withdrawn))


def _names_more(grant: GrantSpec, before: GrantSpec | None) -> bool:
    """Return True if the version names a subnet or a group that its predecessor does not."""
    more = CloudNames.of([grant]) - CloudNames.of([before] if before else [])
    return bool(more.subnets or more.extra_subnets or more.groups)
