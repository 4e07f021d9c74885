"""All that the daemon does with privileges of its own. It runs in an oslo.privsep helper.

On the node, this code touches only devices that are named after a port's or an attachment's id, the
node's own end of its port, and k8s-neutron's nftables table and routes. In a pod, it also keeps the
Service table. os-vif's privileged functions run here too.

privsep calls an entrypoint by its module and name, and passes only plain values. So an Interface
travels as JSON, and `sandbox` is the path of a pod's network namespace.
"""

import contextlib
from collections.abc import Iterator

from oslo_privsep import capabilities, priv_context
from pyroute2 import NetlinkError

from k8s_neutron.runtime.outcome import Problem

CONTEXT = priv_context.PrivContext(
    __name__,
    cfg_section="k8s_neutron_privileged",
    pypath=f"{__name__}.CONTEXT",
    capabilities=[
        capabilities.CAP_NET_ADMIN,
        capabilities.CAP_NET_RAW,  # ARP and neighbour discovery.
        capabilities.CAP_SYS_ADMIN,  # Entering a namespace.
        capabilities.CAP_SYS_PTRACE,  # Opening one as /proc/PID/ns/net.
    ],
    timeout=30,
)


class LinkError(Problem):
    """A change to a device, a route or the nftables table has failed.

    privsep rebuilds an exception from its arguments, so this one takes just its message.
    """

    def __init__(self, message: str) -> None:
        super().__init__("LinkError", message)


@contextlib.contextmanager
def doing(what: str) -> Iterator[None]:
    """Turn a failure of the kernel's into a LinkError that says "Cannot <what>"."""
    try:
        yield
    except (OSError, NetlinkError) as error:
        raise LinkError(f"Cannot {what}: {error}") from None
