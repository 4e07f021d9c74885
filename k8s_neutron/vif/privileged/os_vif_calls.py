"""Runs os-vif's privileged functions, since a helper of os-vif's own would take 20 MiB."""

import pkgutil
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from oslo_privsep import capabilities
from vif_plug_ovs.privsep import vif_plug

from k8s_neutron.vif.privileged import CONTEXT

# vif_plug declares this. Its `conf` has more, since os-vif's test context shares that section.
_NEEDED = [capabilities.CAP_NET_ADMIN]


@CONTEXT.entrypoint
def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run one of os-vif's entrypoints, with only the capability that os-vif needs."""
    function = pkgutil.resolve_name(name)
    if not vif_plug.is_entrypoint(function):
        raise NameError(f"{name} is none of os-vif's privileged functions.")
    vif_plug.set_client_mode(False)

    def drop_and_run() -> Any:
        capabilities.drop_all_caps_except(_NEEDED, _NEEDED, [])
        return function(*args, **kwargs)

    # Capabilities belong to a thread, and this one ends with the call.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(drop_and_run).result()
