"""Starts the privileged helpers, then takes the daemon's own privileges away."""

import gc
import os
import threading

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context
from vif_plug_ovs import privsep as os_vif_privsep

from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import privileged

_CONTEXTS = (privileged.CONTEXT, os_vif_privsep.vif_plug)
_THREADS = 512  # Started only as needed.


def start() -> None:
    """Forks, so it must come before any thread or socket of ours."""
    needed = set(privileged.CONTEXT.conf.capabilities)
    if os.geteuid() != 0 or not needed <= set(capabilities.get_caps()[1]):
        raise Problem(
            "NotPrivileged",
            "It must run as root, with CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN and "
            "CAP_SYS_PTRACE. Use etc/systemd/k8s-neutron-daemon.service.",
        )
    # By default one for each core, and ADDs that wait for a gateway would hold up a DEL.
    cfg.CONF.set_override("thread_pool_size", _THREADS, privileged.CONTEXT.cfg_section)
    gc.freeze()  # Or each process's collector would copy the pages that they share.
    for context in _CONTEXTS:
        context.start(priv_context.Method.FORK)
    # OVSDB's socket may belong to the user openvswitch.
    kept = [
        capability
        for capability in capabilities.get_caps()[1]
        if capability == capabilities.CAP_DAC_OVERRIDE
    ]
    capabilities.drop_all_caps_except(kept, kept, [])


def do_without() -> None:
    """For a command that root has started, and that soon ends."""
    for context in _CONTEXTS:
        context.set_client_mode(False)


def guard(stopping: threading.Event) -> None:
    """Without privileges we cannot start another helper. A restart of the daemon can."""
    channels = [context.channel for context in _CONTEXTS]
    while not stopping.wait(0.5):
        if not all(channel and channel.running for channel in channels):
            raise Problem("HelperDied", "A privileged helper has died. Start the daemon again.")
