"""Tells if a plugged interface carries packets. An Outage says what it still waits for."""

from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif.drivers.protocol import PARKED
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import OVN_INSTALLED, Interface
from k8s_neutron.vif.sandbox import Sandbox


def require_gateways(drivers: VifDrivers, interface: Interface, sandbox: Sandbox) -> None:
    """Raise an Outage until each gateway answers.

    Nothing in Neutron's API tells when a new router interface carries packets.
    """
    try:
        silent = drivers.silent_gateways(interface, sandbox)
    except Problem as problem:  # A DEL or a newer sandbox may just have taken the device.
        raise Outage("NoGateway", str(problem)) from None
    if silent:
        fix = "Check the router, and the Events of the pod's namespace."
        raise Outage("NoGateway", f"The gateway {silent[0]} does not answer. {fix}")


def require_live(drivers: VifDrivers, interface: Interface, attachment: str) -> None:
    """Raise an Outage until the port is plugged, and OVN or Neutron's agent has set it up."""
    if not drivers.has_device(interface.port):
        raise Problem("SandboxGone", "The pod's network namespace has been removed.")
    plug = drivers.plug_of(interface)
    if plug is None or plug.attachment not in (attachment, PARKED) or plug.error:
        cause = plug.error if plug and plug.error else "it has no row"
        raise Outage("NotPlugged", f"OVS has not taken {interface.ovs_device}: {cause}.")
    if interface.liveness == OVN_INSTALLED:
        if not plug.installed:
            fix = "Check ovn-controller on this node, and that the port still exists."
            raise Outage("NotLive", f"OVN has not installed port {interface.port}. {fix}")
    elif interface.awaits_report:
        fix = "Check Neutron's agent for this node, and that k8s-neutron-controller runs."
        raise Outage("NotLive", f"Port {interface.port} is not reported ACTIVE. {fix}")
    elif not plug.installed and drivers.is_isolated(plug):
        # The report is made once, so for a second sandbox it is about the first.
        fix = "Check that agent on this node."
        raise Outage("NotLive", f"Neutron's agent has not wired port {interface.port}. {fix}")
    if interface.needs_firewall:
        drivers.of(interface).require_firewall(interface)
