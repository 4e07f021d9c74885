"""The CNI executable ovs. It needs no daemon, no Kubernetes and no OpenStack."""

import logging
from typing import Any

from k8s_neutron.cni import executable, results
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.failures import as_cni_errors
from k8s_neutron.cni.ovs.plugin import OvsPlugin
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.config import loader
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.vif import privileged


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    privileged.CONTEXT.set_client_mode(False)  # The runtime runs this program as root.
    executable.main(_run_plugin)


def _run_plugin(variables: dict[str, str], content: bytes) -> tuple[int, bytes]:
    return executable.encode_output(*executable.call(variables, content, _answer))


def _answer(variables: dict[str, str], config: dict[str, Any]) -> tuple[int, object]:
    with as_cni_errors():
        return 0, _run(CniRequest(variables, config))


def _run(request: CniRequest) -> dict[str, Any] | None:
    """Run one CNI command. With no daemon to run resyncs, ADD and CHECK each begin with one."""
    settings = NodeSettings.read(loader.load(loader.find_files((), ())))
    switch = Switch(settings.ovsdb)
    plugin = OvsPlugin(settings.ovs_offer, switch, settings.state / "ovs")
    match request.command:
        case "ADD":
            plugin.resync()
            return plugin.add(request)
        case "DEL":
            plugin.delete_as_asked(request)
        case "CHECK":
            plugin.resync()
            faults = plugin.faults(request, request.required_result())
            results.require_no_faults(request.sandbox.ifname, faults)
        case "GC":
            plugin.collect(request)
        case _:
            try:
                switch.datapaths()
            except Outage as outage:
                raise CniError(executable.NOT_AVAILABLE_AND_DEGRADED, str(outage)) from None
    return None
