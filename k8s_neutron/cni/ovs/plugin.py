"""ADD, DEL, CHECK and GC for the type ovs, in the daemon or in the standalone executable.

A record is written before the first device is made, so a crash leaves nothing unrecorded.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from k8s_neutron.cni import results
from k8s_neutron.cni.executable import BAD_CONFIG, FAILED, TRY_AGAIN, CniError
from k8s_neutron.cni.folder import Folder, field_of
from k8s_neutron.cni.ovs import definition, ipam
from k8s_neutron.cni.ovs.definition import BridgePortSpec, OvsNetConf
from k8s_neutron.cni.ovs.switch import Switch, no_bridge, ofport_taken
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.config.extra_interfaces import OvsOffer
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif import netns
from k8s_neutron.vif.model import BRIDGED_PREFIX
from k8s_neutron.vif.privileged import bridged, pod
from k8s_neutron.vif.sandbox import InsidePods, leaves_checksums_open

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class OvsRecord:
    """What the node needs in order to plug an attachment again, and to release its address."""

    network: str
    seat: BridgePortSpec  # The field names are stored, so this one keeps its name.
    labels: dict[str, str]  # These are the external ids of its OVS row.
    variables: dict[str, str]
    ipam_config: dict[str, Any] | None
    ready: bool = False  # Its ADD has succeeded.

    @classmethod
    def parse(cls, raw: Any) -> "OvsRecord":
        spec = {field.name: raw["seat"][field.name] for field in dataclasses.fields(BridgePortSpec)}
        return cls(
            network=str(raw["network"]),
            seat=BridgePortSpec(**{**spec, "trunks": tuple(spec["trunks"])}),
            labels=dict(raw["labels"]),
            variables=dict(raw["variables"]),
            ipam_config=raw["ipam_config"],
            ready=field_of(raw, "ready", bool),
        )


class OvsPlugin:
    """Runs the CNI commands of the type ovs. Calls for one attachment must not overlap."""

    def __init__(self, offer: OvsOffer, switch: Switch, directory: Path) -> None:
        self._offer = offer
        self._switch = switch
        self._records = Folder(directory, OvsRecord.parse)

    def validate(self, request: CniRequest, granted_vlans: Sequence[str] = ()) -> OvsNetConf:
        """Parse the configuration, and refuse all that can be refused without a look at OVS."""
        conf = definition.parse(request, self._offer.with_granted(granted_vlans))
        if conf.ipam_config:
            ipam.program(request.variables, conf.ipam_config)
        return conf

    def add(self, request: CniRequest, granted_vlans: Sequence[str] = ()) -> dict[str, Any]:
        conf = self.validate(request, granted_vlans)
        sandbox, attachment = request.sandbox, request.attachment
        request.previous_result()
        spec, device = conf.port_spec, _device(attachment)
        if (datapath := self._switch.datapaths().get(spec.bridge)) is None:
            raise no_bridge(spec.bridge)
        if (earlier := self._records.get(attachment)) and not earlier.ready:
            self.delete(attachment)
        results.require_absent(sandbox, InsidePods().inspect(sandbox))
        self.delete(attachment)
        if spec.ofport and not self._switch.is_free(spec.bridge, spec.ofport):
            raise ofport_taken(spec)
        record = OvsRecord(
            request.network, spec, _labels(request), request.variables, conf.ipam_config
        )
        with contextlib.ExitStack() as undo:
            undo.callback(self._undo, attachment)
            self._records.put(attachment, dataclasses.asdict(record))
            checksum_in_pod = leaves_checksums_open(datapath)
            veth = bridged.create_veth(
                device, sandbox.netns, sandbox.ifname, conf.mac, conf.mtu, checksum_in_pod
            )
            self._switch.plug(device, spec, record.labels)
            self._switch.await_forwarding(device, conf.link_seconds)
            self._switch.require_number(device, spec)
            allocated = self._configure(request, conf, veth["mac"])
            self._records.put(attachment, {**dataclasses.asdict(record), "ready": True})
            undo.pop_all()
        host_end = results.Device(device, veth["host_mac"])
        end = results.PodEnd(
            veth["mac"], veth["mtu"], allocated.addresses, allocated.routes, allocated.dns
        )
        return results.add_result(request, end, host_end)

    def delete(self, attachment: str) -> None:
        """Remove the attachment, even if the pod's namespace is gone or OVS is down.

        A row without its device is harmless, and a resync removes it.
        """
        device = _device(attachment)
        bridged.delete_veth_if_exists(device)
        with contextlib.suppress(Outage):
            for row in self._switch.rows():
                if row.device == device:
                    self._switch.unplug(row)
        if record := self._records.get(attachment):
            self._release(record)
            self._records.remove(attachment)

    def delete_as_asked(self, request: CniRequest) -> None:
        """Delete the attachment. With no record to go by, release the address as the request says.

        The record may be unreadable, or ovs-cni may have made the attachment. An unreadable record
        stays unless the address has been released.
        """
        attachment = request.attachment
        has_record = self._records.get(attachment) is not None
        self.delete(attachment)
        if has_record:
            return
        try:
            if ipam_config := self.validate(request).ipam_config:
                ipam.release(request.variables, ipam_config)
        except CniError as error:
            if error.code == TRY_AGAIN and self.is_unreadable(attachment):
                raise
            return
        self._records.remove(attachment)

    def is_unreadable(self, attachment: str) -> bool:
        """Return True if the attachment has a record that this release cannot read."""
        return self._records.get(attachment) is None and self._records.has_file(attachment)

    def devices(self) -> dict[str, str]:
        """Return the name of each host end, by attachment."""
        return {attachment: _device(attachment) for attachment in self._records.all()}

    def faults(self, request: CniRequest, result: dict[str, Any]) -> list[str]:
        """Return what CHECK finds wrong with the attachment."""
        record, sandbox = self._records.get(request.attachment), request.sandbox
        is_known = record.ready if record else self._records.has_file(request.attachment)
        if not is_known:
            raise results.unknown_container(request)
        link, device = InsidePods().inspect(sandbox), _device(request.attachment)
        faults = list(results.faults_by_result(result, sandbox.ifname, link))
        # OVS may be restarting, and a resync puts lost rows back.
        with contextlib.suppress(Outage):
            if error := self._switch.error_of(device):
                faults.append(f"OVS does not serve {device}: {error}")
        return faults

    def collect(self, request: CniRequest) -> None:
        """Do a CNI GC: delete this network's attachments that the runtime does not list."""
        valid = request.valid_attachments()
        stale = (
            attachment
            for attachment, record in self._records.all().items()
            if record.network == request.network and valid is not None and attachment not in valid
        )
        try_all([*(partial(self.delete, attachment) for attachment in stale), self.resync])

    def resync(self) -> None:
        """Remove the marked rows whose device has gone, and put back those that OVS has lost."""
        records = {_device(key): record for key, record in self._records.all().items()}
        if not (records or self._offer.bridges):
            return
        with contextlib.suppress(Outage):
            rows = self._switch.rows()
            for row in rows:
                if not netns.has_device(row.device):
                    self._switch.unplug(row)
            for device in records.keys() - {row.device for row in rows}:
                if records[device].ready and netns.has_device(device):
                    with contextlib.suppress(Problem):  # Its bridge is not back yet.
                        self._replug(device, records[device])

    def _replug(self, device: str, record: OvsRecord) -> None:
        spec = record.seat
        if spec.ofport and not self._switch.is_free(spec.bridge, spec.ofport):
            LOG.warning("%s has lost the OpenFlow port %d to another", device, spec.ofport)
            spec = dataclasses.replace(spec, ofport=None)
        self._switch.plug(device, spec, record.labels)
        LOG.info("Put %s on %s again", device, spec.bridge)

    def _configure(self, request: CniRequest, conf: OvsNetConf, mac: str) -> ipam.IpamResult:
        """Allocate the addresses, and give them to the pod's interface."""
        if conf.ipam_config is None:
            return ipam.IpamResult({})
        allocated, sandbox = ipam.allocate(request.variables, conf.ipam_config), request.sandbox
        addresses = [address.partition("/")[0] for address in allocated.addresses]
        for address in set(conf.addresses).difference(addresses):
            message = (
                f"The pod asks for {address}, and the IPAM plugin has given {', '.join(addresses)}."
            )
            raise CniError(FAILED, f'{message} Use one that honours "ips".')
        routes = [(route.destination, route.gateway) for route in allocated.routes]
        bridged.configure(sandbox.netns, sandbox.ifname, list(allocated.addresses), routes)
        pod.announce_addresses(mac, addresses, sandbox.netns, sandbox.ifname)
        return allocated

    def _undo(self, attachment: str) -> None:
        try:
            self.delete(attachment)
        except (CniError, Problem) as error:  # The first failure is the one to report.
            LOG.warning("A DEL is to finish the removal of %s: %s", _device(attachment), error)

    def _release(self, record: OvsRecord) -> None:
        try:
            if record.ipam_config:
                ipam.release(record.variables, record.ipam_config)
        except CniError as error:
            # A plugin that has refused a configuration for ADD refuses it for DEL too, for ever.
            if error.code == TRY_AGAIN or (record.ready and error.code != BAD_CONFIG):
                raise Problem("IpamFailed", str(error)) from None


def _device(attachment: str) -> str:
    return BRIDGED_PREFIX + attachment[:11]


def _labels(request: CniRequest) -> dict[str, str]:
    """Return the row's external ids. They are for people, and have ovs-cni's names."""
    sandbox, uid = request.sandbox, request.arguments.get("K8S_POD_UID", "")
    return {"contNetns": sandbox.netns, "contIface": sandbox.ifname, "contPodUid": uid}
