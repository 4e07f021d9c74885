"""Checks the flags of doctor --connectivity, before anything is created."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address

from k8s_neutron.cli.trace.arguments import split_port
from k8s_neutron.runtime.addresses import unicast_addresses
from k8s_neutron.runtime.outcome import UsageError

# With these, a client's results fit the 4096 bytes of a termination message.
MOST_NODES, MOST_TARGETS = 8, 4

_FLAGS = "kubeconfig", "image", "node", "outside", "timeout", "keep"
_LEAST_SECONDS, _MOST_SECONDS = 30, 3600
_IMAGE = re.compile(r"[A-Za-z0-9\[][A-Za-z0-9._:/@\[\]-]{0,500}")


@dataclass(frozen=True)
class ConnectivityRequest:
    """What the operator has asked for."""

    # Without a registry or a tag, the name means whatever each node's runtime or mirror has.
    image: str = "busybox"
    nodes: Sequence[str] = ()
    outside: Sequence[tuple[str, int]] = ()
    seconds: int = 300
    is_kept: bool = False

    @classmethod
    def read(cls, args: argparse.Namespace) -> "ConnectivityRequest":
        if args.scopes:
            raise UsageError("--connectivity takes no SCOPE. Run doctor once for each.")
        image = cls.image if args.image is None else args.image
        seconds = cls.seconds if args.timeout is None else args.timeout
        nodes = list(dict.fromkeys(args.node or ()))
        outside = list(dict.fromkeys(map(_target, args.outside or ())))
        if not _IMAGE.fullmatch(image):
            raise UsageError(f"--image: {image[:80]!r} is no image. Write one like busybox:1.37")
        if not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
            raise UsageError(f"--timeout: write seconds from {_LEAST_SECONDS} to {_MOST_SECONDS}.")
        if len(nodes) > MOST_NODES:
            raise UsageError(f"--node: name at most {MOST_NODES} nodes in one run.")
        if len(outside) > MOST_TARGETS:
            raise UsageError(f"--outside: name at most {MOST_TARGETS} targets in one run.")
        return cls(image, nodes, outside, seconds, bool(args.keep))


def refuse_flags(args: argparse.Namespace) -> None:
    """Refuse the flags that would be ignored without --connectivity."""
    for name in _FLAGS:
        if getattr(args, name) is not None:
            raise UsageError(f"--{name} needs --connectivity. Add that, or leave out --{name}.")


def _target(text: str) -> tuple[str, int]:
    host, port = split_port(text)
    try:
        address = ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        address = None
    if not (address and port and re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
        fix = "Write one like 192.0.2.1:443 or [2001:db8::1]:443"
        raise UsageError(f"--outside: {text[:80]!r} is no address with a TCP port. {fix}")
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if not (usable := unicast_addresses([str(address)])):
        raise UsageError(f"--outside: {address} is not beyond a router. Name an outside host.")
    return usable[0], int(port)
