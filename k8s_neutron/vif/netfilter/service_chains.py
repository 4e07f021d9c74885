"""The layout of a pod's Service table in nftables. docs/design.md lists its parts.

The map `frontends` leads a new connection to a chain, which picks a backend from the map
`backends`. The kernel walks a whole map after a change to a verdict or a chain, in every pod. So
frontends share a few chains, and a change of endpoints usually touches only `backends`.
"""

import functools
import hashlib
import itertools
import socket
import zlib
from collections.abc import Iterator
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.vif.netfilter import expressions as nft
from k8s_neutron.vif.netfilter.nftables import OUTPUT, PREROUTING, Field, NftTable
from k8s_neutron.vif.netlink import FAMILIES, padded
from k8s_neutron.vif.service_table import ANY_NODE, Affinity, Backend, Frontend, Translation

TABLE = "k8s-neutron"
FRONTENDS, BACKENDS, NODES, AFFINITY = "frontends", "backends", "nodes", "affinity"
PROTOCOLS = {"TCP": socket.IPPROTO_TCP, "UDP": socket.IPPROTO_UDP, "SCTP": socket.IPPROTO_SCTP}
REFUSING_PORT = 0  # No socket can have it, so the pod's own kernel refuses the connection.

# A sidecar redirects at -100. It must come first, to see the cluster IP.
_PRIORITY = -90
_SERVICES = "services"
_DRAWS = 6
_SYN, _SYN_AND_ACK = b"\x02", b"\x12"


class Chain(NamedTuple):
    """A chain that frontends share. Chains with the same name have the same rules."""

    name: str
    rules: tuple[bytes, ...]
    tokens: tuple[bytes, ...] = ()  # The keys that its rules put into the set `affinity`.


def address_key(address: str, version: int) -> bytes:
    return socket.inet_pton(FAMILIES[version], address)


def frontend_key(frontend: Frontend, version: int) -> bytes:
    protocol = padded(bytes([PROTOCOLS[frontend.protocol]]))
    return address_key(frontend.address, version) + protocol + padded(_port(frontend.port))


def backend_value(backend: Backend, version: int) -> bytes:
    return address_key(backend.address, version) + padded(_port(backend.port))


def empty_table(table: NftTable, version: int) -> bytes:
    """Return the messages that create a table which translates nothing yet."""
    address = Field.IPV4_ADDRESS if version == 4 else Field.IPV6_ADDRESS
    frontend = (address, Field.PROTOCOL, Field.PORT)
    is_tcp = nft.load_protocol() + nft.if_equal(bytes([socket.IPPROTO_TCP]))
    is_no_syn = nft.load_tcp_flags() + nft.mask(_SYN_AND_ACK) + nft.if_unequal(_SYN)
    is_for_node = nft.load_destination(version) + nft.if_in_set(NODES)
    follow = nft.verdict_from_map(FRONTENDS)
    services = [
        # A connection that is older than the table must go on as it began.
        is_tcp + is_no_syn + nft.verdict(nft.ACCEPT),
        _load_frontend(version, is_node_port=False) + follow,
        is_for_node + _load_frontend(version, is_node_port=True) + follow,
    ]
    enter = [nft.verdict(nft.JUMP, _SERVICES)]
    messages = (
        table.add(),
        table.add_verdict_map(FRONTENDS, frontend),
        table.add_map(BACKENDS, (*frontend, Field.NUMBER), (address, Field.PORT)),
        table.add_set(NODES, [address]),
        table.add_expiring_set(AFFINITY, [Field.NUMBER]),
        table.add_chain(_SERVICES, services),
        table.add_nat_chain("output", OUTPUT, _PRIORITY, enter),
        table.add_nat_chain("prerouting", PREROUTING, _PRIORITY, enter),  # For pods that forward.
    )
    return b"".join(messages)


def chains_of(frontend: Frontend, translation: Translation, version: int) -> tuple[Chain, ...]:
    """Return the chains that a frontend needs. It leads to the last, which may use the others."""
    backends, affinity, source_ranges = translation
    if affinity and backends:
        chain = _affinity_chain(backends, affinity, version)
    else:
        most = next(8**power for power in itertools.count(1) if len(backends) <= 8**power)
        chain = _random_chain(most, frontend.address == ANY_NODE[version], version)
    return (chain, _source_chain(source_ranges, chain, version)) if source_ranges else (chain,)


def mapped_backends(translation: Translation) -> tuple[Backend, ...]:
    """Return the backends that the frontend's chain looks for in the map `backends`."""
    return () if translation.affinity else translation.backends


@functools.cache
def _random_chain(most: int, is_node_port: bool, version: int) -> Chain:
    """Return the chain for frontends with at most so many backends, and over an eighth of that.

    Each rule draws an index, and does nothing if no backend has that. Every draw from a range
    that covers all backends is fair, and less than 1 in 64 connections gets past those draws.
    """

    def draw(indexes: int) -> bytes:
        index = nft.load_random(indexes, at=nft.address_registers(version) + 2)
        key = _load_frontend(version, is_node_port) + index
        return key + nft.load_from_map(BACKENDS) + nft.dnat(version)

    ranges = [size for size in (most, most // 2, most // 4) for _ in range(_DRAWS)]
    ranges += sorted({most // 8, 1}, reverse=True)
    name = f"node-port-up-to-{most}" if is_node_port else f"up-to-{most}"
    return Chain(name, (*map(draw, ranges), _refusal()))


def _affinity_chain(backends: tuple[Backend, ...], affinity: Affinity, version: int) -> Chain:
    """The pod is the only client, so the set `affinity` needs only a token for each backend."""
    tokens = [zlib.crc32(backend_value(backend, version), affinity.key) for backend in backends]

    def use(backend: Backend, token: int) -> bytes:
        address = nft.load_value(address_key(backend.address, version))
        port = nft.load_value(_port(backend.port), at=nft.address_registers(version))
        keep = nft.load_number(token) + nft.keep_in_set(AFFINITY, affinity.seconds)
        return keep + address + port + nft.dnat(version)

    def rules() -> Iterator[bytes]:
        uses = list(map(use, backends, tokens))
        for token, rule in zip(tokens, uses, strict=True):
            yield nft.load_number(token) + nft.if_in_set(AFFINITY) + rule
        for passed, rule in enumerate(uses):
            yield nft.load_random(len(uses) - passed) + nft.if_equal(nft.as_loaded(0)) + rule

    return _named_by_content("affinity", tuple(rules()), tuple(map(nft.as_loaded, tokens)))


def _source_chain(source_ranges: tuple[str, ...], admitted: Chain, version: int) -> Chain:
    rules = (
        nft.load_source(version)
        + nft.mask(network.netmask.packed)
        + nft.if_equal(network.network_address.packed)
        + nft.verdict(nft.GOTO, admitted.name)
        for network in map(ip_network, source_ranges)
    )
    return _named_by_content("sources", (*rules, _refusal()))


def _refusal() -> bytes:
    """Unlike the statement reject, a redirect is not rate limited, and fails no send() of UDP."""
    return nft.load_value(_port(REFUSING_PORT)) + nft.redirect()


def _named_by_content(kind: str, rules: tuple[bytes, ...], tokens: tuple[bytes, ...] = ()) -> Chain:
    return Chain(f"{kind}-{hashlib.sha256(b''.join(rules)).hexdigest()[:20]}", rules, tokens)


def _load_frontend(version: int, is_node_port: bool) -> bytes:
    """Load the packet's key in `frontends`. All Nodes share the keys of ANY_NODE."""
    address, at = nft.load_destination(version), nft.address_registers(version)
    if is_node_port:
        address += nft.mask(address_key(ANY_NODE[version], version))
    return address + nft.load_protocol(at) + nft.load_destination_port(at + 1)


def _port(port: int) -> bytes:
    return port.to_bytes(2, "big")
