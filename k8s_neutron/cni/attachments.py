"""Who holds which port on this node. The newest sandbox does.

Devices go at once. An OVS row whose device has gone is harmless and carries our mark, so its
removal can wait for OVS, or for a sweep.
"""

import contextlib
import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif.drivers.protocol import PARKED, Plug
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import Interface, short_id
from k8s_neutron.vif.sandbox import Sandbox

LOG = logging.getLogger(__name__)

_SECONDS_FOR_OVS = 3


class Attachments:
    def __init__(self, records: Records, drivers: VifDrivers) -> None:
        self._records = records
        self._drivers = drivers
        self._locks = KeyedLocks()

    def attach(
        self, record: AttachmentRecord, sandbox: Sandbox, proceed: Callable[[], object]
    ) -> str:
        """Returns the MAC of the host's end. proceed raises if the call has been overtaken."""
        with self.holding(record.port):
            proceed()
            driver = self._drivers.of(record.interface)
            prepared = driver.prepare(record.interface)
            for holder in self._records.all():
                if holder.port == record.port:
                    if holder.container == record.container and self._drivers.has_device(
                        holder.port
                    ):
                        flaw = f"This container has that port already, as {holder.ifname}."
                        raise Problem("PortInUse", f"{flaw} A port serves one interface.")
                    LOG.info("A new sandbox of %s takes port %s", record.pod, record.port)
                    self._cut(holder)
            if _is_sound_and_parked(self._drivers.plug_of(record.interface)):
                self._records.put(record)
                if mac := driver.take_parked(record.interface, sandbox, prepared):
                    return mac
            self._clear(record.port)
            self._records.put(record)
            return driver.connect(record.interface, sandbox, record.attachment, prepared)

    def park(self, interface: Interface) -> None:
        """Unless a pod has the port: the news that it is on offer may be old."""
        port = interface.port
        with self.holding(port):
            is_parked = short_id(port) in self.parked()
            if any(record.port == port for record in self._records.all()):
                return
            if is_parked and _is_sound_and_parked(self._drivers.plug_of(interface)):
                self._drivers.of(interface).finish_plugging(interface)
            elif is_parked or not self._drivers.has_device(port):
                driver = self._drivers.of(interface)
                prepared = driver.prepare(interface)
                self._clear(port)
                try:
                    driver.park(interface, prepared)
                except Problem:
                    self._drivers.delete_devices(
                        port
                    )  # Half of a hybrid plug lets frames reach the host.
                    raise

    def unpark(self, short: str) -> None:
        with self.holding(short):
            if short in self.parked():
                self._drivers.delete_devices(short)
                self._unplug(short)

    def parked(self) -> set[str]:
        """Short ids."""
        return self._drivers.parked()

    def parked_and_plugged(self) -> set[str]:
        parked = self.parked()
        plugs = (plug for plug in self._drivers.plugs() if plug.attachment == PARKED)
        return {plug.port for plug in plugs if short_id(plug.port) in parked}

    def plugged(self) -> set[str]:
        return {plug.port for plug in self._drivers.plugs()}

    def move(self, record: AttachmentRecord, successor: Interface) -> None:
        """Puts a running pod on the port that has replaced its own. Nothing changes inside it."""
        with self.holding(record.port), self.holding(successor.port):
            is_free = all(other.port != successor.port for other in self._records.all())
            if is_free and self._is_running(record):
                LOG.info("%s moves from port %s to %s", record.pod, record.port, successor.port)
                moving = replace(record, interface=successor, former_port=record.port)
                self._records.put(moving)
                self.replug(moving)

    def replug(self, record: AttachmentRecord) -> None:
        """Any step may be repeated, so it also finishes what a crash has interrupted."""
        with self.holding(record.port):
            if not self._is_running(record):
                return
            interface, former = record.interface, record.former_port or record.port
            driver = self._drivers.of(interface)
            prepared = driver.prepare(interface)
            self._records.put(replace(record, former_port=former))
            if former != record.port:
                driver.rename(former, interface)
                self._drivers.delete_devices(former)
                self._unplug(former)
            driver.plug(interface, record.attachment, prepared)
            self._records.put(replace(record, former_port=None))
            LOG.info("Plugged port %s of %s again", record.port, record.pod)

    def _is_running(self, record: AttachmentRecord) -> bool:
        is_current = self._records.get(record.attachment) == record
        return is_current and record.ready and any(map(self._drivers.has_device, record.ports))

    def confirm(
        self, record: AttachmentRecord, sandbox: Sandbox, proceed: Callable[[], object]
    ) -> None:
        with self.holding(record.port):
            proceed()
            if self._records.get(record.attachment) != record:
                raise Problem("SandboxReplaced", f"Another sandbox has taken port {record.port}.")
            self._drivers.announce_addresses(record.interface, sandbox)
            self._records.put(replace(record, ready=True))

    def detach(self, attachment: str) -> None:
        """Does nothing for an attachment that has lost its port to a newer one."""
        if self._records.is_unreadable(attachment):
            self._records.remove(attachment)  # The mark on its row leads to its devices.
        while port := self._port_of(attachment):
            with self.holding(port):
                if self._port_of(attachment) == port:  # Or else it has just moved.
                    if record := self._records.get(attachment):
                        self._cut(record)
                    else:
                        self._drivers.delete_devices(port)
                    break
        else:
            return
        tidying = threading.Thread(target=self._tidy, args=[port], name="tidy", daemon=True)
        tidying.start()
        tidying.join(_SECONDS_FOR_OVS)

    def resync(self, is_being_added: Callable[[str], bool]) -> None:
        """Removes what a crash, a reboot or a missed DEL has left. Running pods are not touched."""
        records = [
            partial(self._resync_record, record, is_being_added) for record in self._records.all()
        ]
        try_all([*records, self._resync_rows])

    def _resync_record(
        self, record: AttachmentRecord, is_being_added: Callable[[str], bool]
    ) -> None:
        with self.holding(record.port):
            is_current = self._records.get(record.attachment) == record
            is_whole = self._is_running(record)
            if is_current and not is_whole and not is_being_added(record.attachment):
                LOG.info("Removing what is left of port %s of %s", record.port, record.pod)
                self._cut(record)
            elif is_whole:
                # ADD has had no time for this. The mark stands in for a record that gets lost.
                with contextlib.suppress(Outage):
                    driver = self._drivers.of(record.interface)
                    driver.mark_taken(record.interface, record.attachment)

    def _resync_rows(self) -> None:
        with contextlib.suppress(Outage):
            for plug in self._drivers.plugs():
                self._tidy(plug.port)

    def _port_of(self, attachment: str) -> str | None:
        if record := self._records.get(attachment):
            return record.port
        with contextlib.suppress(Outage):
            # Records can be lost. A row counts unless a record gives its port to someone else.
            held = {record.port for record in self._records.all()}
            for plug in self._drivers.plugs():
                if plug.attachment == attachment and plug.port not in held:
                    return plug.port
        return None

    def _cut(self, record: AttachmentRecord) -> None:
        for port in record.ports:
            self._drivers.delete_devices(port)
        self._records.remove(record.attachment)

    def _clear(self, port: str) -> None:
        self._drivers.delete_devices(port)
        self._unplug(port)  # A row that stayed would still say ovn-installed.
        if any(plug.port == port for plug in self._drivers.plugs()):
            raise Outage("OvsUnavailable", f"OVS has yet to drop the old row of {port}.")

    def _tidy(self, port: str) -> None:
        try:
            with self.holding(port):
                if not self._drivers.has_device(port):
                    self._unplug(port)
        except Problem as problem:
            LOG.warning("A sweep will remove the OVS row of port %s: %s", port, problem)

    def _unplug(self, port: str) -> None:
        for plug in self._drivers.plugs():
            if plug.port.startswith(port):
                self._drivers.unplug(plug)

    def holding(self, port: str) -> threading.RLock:
        return self._locks.of(short_id(port))


def _is_sound_and_parked(plug: Plug | None) -> bool:
    return plug is not None and plug.attachment == PARKED and not plug.error
