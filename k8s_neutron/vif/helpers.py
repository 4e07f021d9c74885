"""Starts the privileged helper, then takes the daemon's own privileges away."""

import gc
import importlib
import os
import pkgutil
import threading
from typing import Any, cast

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context
from vif_plug_ovs import privsep as os_vif_privsep

from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import privileged
from k8s_neutron.vif.privileged import os_vif_calls

_THREADS = 512  # They are started only as needed.


class _HelperChannel:
    """Stands before privsep's channel, and turns the helper's death into a Problem."""

    running = True  # Otherwise privsep would try to start another helper, through sudo.

    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def require_alive(self) -> None:
        # If the helper leaves a request unread, the reader ends without noting that.
        if not (self._channel.running and self._channel.reader_thread.is_alive()):
            raise _helper_died()

    def remote_call(self, *call: Any) -> Any:
        try:
            return self._channel.remote_call(*call)
        except BrokenPipeError:
            raise _helper_died() from None
        except OSError:
            self.require_alive()
            raise


class _OsVifChannel:
    """Takes the place of the channel to os-vif's helper, and leads to the one helper."""

    running = True

    def remote_call(self, name: str, args: Any, kwargs: Any, _timeout: object) -> Any:
        return os_vif_calls.call(name, args, kwargs)


def _helper_died() -> Problem:
    return Problem("HelperDied", "The privileged helper has died. Start the daemon again.")


def start() -> None:
    """Fork the helper. Call this before any thread is started or any socket is opened."""
    needed = set(privileged.CONTEXT.conf.capabilities)
    if os.geteuid() != 0 or not needed <= set(capabilities.get_caps()[1]):
        raise Problem(
            "NotPrivileged",
            "The daemon must run as root, with CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN and "
            "CAP_SYS_PTRACE. Use the unit that k8s-neutron install node writes.",
        )
    # With the default of one thread for each core, ADDs that await a gateway would hold up a DEL.
    cfg.CONF.set_override("thread_pool_size", _THREADS, privileged.CONTEXT.cfg_section)
    # The helper would import these at their first call, when an upgrade may have replaced them.
    for module in pkgutil.iter_modules(privileged.__path__, f"{privileged.__name__}."):
        importlib.import_module(module.name)
    gc.freeze()  # Otherwise each process's collector would copy the pages that they share.
    privileged.CONTEXT.start(priv_context.Method.FORK)
    privileged.CONTEXT.channel = cast(Any, _HelperChannel(privileged.CONTEXT.channel))
    os_vif_privsep.vif_plug.channel = cast(Any, _OsVifChannel())
    # OVSDB's socket may belong to the user openvswitch.
    permitted = capabilities.get_caps()[1]
    kept = [capabilities.CAP_DAC_OVERRIDE] if capabilities.CAP_DAC_OVERRIDE in permitted else []
    capabilities.drop_all_caps_except(kept, kept, [])


def do_without() -> None:
    """Run the privileged functions in this process, which root has started and which soon ends."""
    for context in (privileged.CONTEXT, os_vif_privsep.vif_plug):
        context.set_client_mode(False)


def guard(stopping: threading.Event) -> None:
    """Raise if the helper dies. Only a restarted daemon has the privileges to start another."""
    while not stopping.wait(0.5):
        cast(_HelperChannel, privileged.CONTEXT.channel).require_alive()
