"""Decides which sandbox holds which port on this node. The newest sandbox does.

Devices are deleted at once. An OVS row whose device has gone is harmless and carries k8s-neutron's
mark, so its removal can wait for OVS, or for a resync.
"""

import contextlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
    """Connects and removes interfaces on Neutron ports, and keeps their records in step."""

    def __init__(self, records: Records, drivers: VifDrivers) -> None:
        self._records = records
        self._drivers = drivers
        self._locks = KeyedLocks()

    def attach(
        self,
        record: AttachmentRecord,
        sandbox: Sandbox,
        check_cancelled: Callable[[], object],
        while_moving: Callable[[], object],
    ) -> str:
        """Connect the sandbox to the record's port, and return the MAC of the host's end, or "".

        The kernel waits about 20 ms as it moves a parked interface. while_moving is called in that
        time, when the record exists.
        """
        interface = record.interface
        with self.lock_port(record.port):
            check_cancelled()
            driver = self._drivers.of(interface)
            prepared = driver.prepare(interface)
            self._take_from_older_sandbox(record)
            if _is_sound_and_parked(self._drivers.plug_of(interface)):
                self._records.put(record)
                with ThreadPoolExecutor(1) as thread:
                    moving = thread.submit(driver.take_parked, interface, sandbox, prepared)
                    while_moving()
                if mac := moving.result():
                    return mac
            self._clear(record.port)
            self._records.put(record)
            return driver.connect(interface, sandbox, record.attachment, prepared)

    def _take_from_older_sandbox(self, record: AttachmentRecord) -> None:
        for holder in self._records.all():
            if holder.port != record.port:
                continue
            if holder.container == record.container and self._drivers.has_device(holder.port):
                message = f"This container has that port already, as {holder.ifname}."
                raise Problem("PortInUse", f"{message} A port serves one interface.")
            LOG.info("A new sandbox of %s takes port %s", record.pod, record.port)
            self._delete_devices_and_record(holder)

    def park(self, interface: Interface) -> None:
        """Plug a warm port, unless a pod has it: the news that it is warm may be old."""
        port = interface.port
        with self.lock_port(port):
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
                    # Half of a hybrid plug lets frames reach the host.
                    self._drivers.delete_devices(port)
                    raise

    def unpark(self, short: str) -> None:
        """Remove the parked port that has this short id."""
        with self.lock_port(short):
            if short in self.parked():
                self._drivers.delete_devices(short)
                self._unplug(short)

    def parked(self) -> set[str]:
        """Return the short ids of the parked ports."""
        return self._drivers.parked()

    def parked_and_plugged(self) -> set[str]:
        parked = self.parked()
        plugs = (plug for plug in self._drivers.plugs() if plug.attachment == PARKED)
        return {plug.port for plug in plugs if short_id(plug.port) in parked}

    def plugged(self) -> set[str]:
        return {plug.port for plug in self._drivers.plugs()}

    def move(self, record: AttachmentRecord, successor: Interface) -> None:
        """Put a running pod on the port that has replaced its own. The pod sees no change."""
        with self.lock_port(record.port), self.lock_port(successor.port):
            is_free = all(other.port != successor.port for other in self._records.all())
            if is_free and self._is_running(record):
                LOG.info("%s moves from port %s to %s", record.pod, record.port, successor.port)
                moving = replace(record, interface=successor, former_port=record.port)
                self._records.put(moving)
                self.replug(moving)

    def replug(self, record: AttachmentRecord) -> None:
        """Plug a running pod's port again.

        Any step may be repeated, so this also finishes what a crash has interrupted.
        """
        with self.lock_port(record.port):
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
        self, record: AttachmentRecord, sandbox: Sandbox, check_cancelled: Callable[[], object]
    ) -> None:
        """Finish an ADD: announce the addresses, and mark the record as ready."""
        with self.lock_port(record.port):
            check_cancelled()
            if self._records.get(record.attachment) != record:
                raise Problem("SandboxReplaced", f"Another sandbox has taken port {record.port}.")
            self._drivers.announce_addresses(record.interface, sandbox)
            self._records.put(replace(record, ready=True))

    def detach(self, attachment: str) -> None:
        """Remove the attachment. If it has lost its port to a newer one, the port is left alone."""
        if self._records.is_unreadable(attachment):
            self._records.remove(attachment)  # The mark on its row leads to its devices.
        if port := self._delete_devices_of(attachment):
            # A DEL must not hang with OVS, so it waits only briefly for the row to go.
            unplugging = threading.Thread(
                target=self._unplug_if_gone, args=[port], name="unplug", daemon=True
            )
            unplugging.start()
            unplugging.join(_SECONDS_FOR_OVS)

    def _delete_devices_of(self, attachment: str) -> str | None:
        """Delete the attachment's devices and record. Return its port, or None if it had none."""
        while port := self._port_of(attachment):
            with self.lock_port(port):
                if self._port_of(attachment) != port:
                    continue  # The attachment has just moved to another port.
                if record := self._records.get(attachment):
                    self._delete_devices_and_record(record)
                else:
                    self._drivers.delete_devices(port)
                return port
        return None

    def resync(self, is_being_added: Callable[[str], bool]) -> None:
        """Remove what a crash, a reboot or a missed DEL has left. Running pods are not touched."""
        records = [
            partial(self._resync_record, record, is_being_added) for record in self._records.all()
        ]
        try_all([*records, self._resync_rows])

    def _resync_record(
        self, record: AttachmentRecord, is_being_added: Callable[[str], bool]
    ) -> None:
        with self.lock_port(record.port):
            is_current = self._records.get(record.attachment) == record
            is_running = self._is_running(record)
            if is_current and not is_running and not is_being_added(record.attachment):
                LOG.info("Removing what is left of port %s of %s", record.port, record.pod)
                self._delete_devices_and_record(record)
            elif is_running:
                # ADD has had no time for this. The mark stands in for a record that gets lost.
                with contextlib.suppress(Outage):
                    driver = self._drivers.of(record.interface)
                    driver.mark_taken(record.interface, record.attachment)

    def _resync_rows(self) -> None:
        with contextlib.suppress(Outage):
            for plug in self._drivers.plugs():
                self._unplug_if_gone(plug.port)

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

    def _delete_devices_and_record(self, record: AttachmentRecord) -> None:
        for port in record.ports:
            self._drivers.delete_devices(port)
        self._records.remove(record.attachment)

    def _clear(self, port: str) -> None:
        """Remove the port's devices and row, so that it can be plugged afresh."""
        self._drivers.delete_devices(port)
        self._unplug(port)  # A row that stayed would still say ovn-installed.
        if any(plug.port == port for plug in self._drivers.plugs()):
            raise Outage("OvsUnavailable", f"OVS has yet to drop the old row of {port}.")

    def _unplug_if_gone(self, port: str) -> None:
        try:
            with self.lock_port(port):
                if not self._drivers.has_device(port):
                    self._unplug(port)
        except Problem as problem:
            LOG.warning("A resync will remove the OVS row of port %s: %s", port, problem)

    def _unplug(self, port: str) -> None:
        """Remove the rows of the port that has this id or short id."""
        for plug in self._drivers.plugs():
            if plug.port.startswith(port):
                self._drivers.unplug(plug)

    def lock_port(self, port: str) -> threading.RLock:
        """Return the lock that every change to a port needs. A short id gives the same lock."""
        return self._locks.of(short_id(port))


def _is_sound_and_parked(plug: Plug | None) -> bool:
    return plug is not None and plug.attachment == PARKED and not plug.error
