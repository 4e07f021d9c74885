"""The expressions of which nftables rules are made. A rule is its expressions, joined.

An expression loads a value into registers of four bytes each, or reads it from there. All values
begin at the first register, unless `at` says how many registers come before them.
"""

import sys

from k8s_neutron.vif.netlink import FAMILIES, attribute, nested, number, text

ACCEPT, JUMP, GOTO = 1, -3, -4

_VERDICT_REGISTER, _FIRST_REGISTER = 0, 8
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_ADDRESS_BYTES = {4: 4, 6: 16}
_SOURCE_OFFSET, _DESTINATION_OFFSET = {4: 12, 6: 8}, {4: 16, 6: 24}
_META_MARK, _META_L4PROTO = 3, 16
_CT_DIRECTION, _CT_IPV4_DESTINATION = 1, 20
_ORIGINAL, _REPLY = b"\0", b"\1"
_EQUAL, _UNEQUAL = 0, 1
_RANDOM, _UPDATE, _DNAT = 1, 1, 1


def address_registers(version: int) -> int:
    return _ADDRESS_BYTES[version] // 4


def value_data(kind: int, value: bytes) -> bytes:
    return nested(kind, attribute(1, value))


def verdict_data(kind: int, code: int, chain: str = "") -> bytes:
    return nested(kind, nested(2, number(1, code), text(2, chain) if chain else b""))


def as_loaded(value: int) -> bytes:
    """Return the bytes that load_random and load_number leave in a register."""
    return value.to_bytes(4, sys.byteorder)


def load_source(version: int) -> bytes:
    return _load_payload(_NETWORK_HEADER, _SOURCE_OFFSET[version], _ADDRESS_BYTES[version], at=0)


def load_destination(version: int) -> bytes:
    offset = _DESTINATION_OFFSET[version]
    return _load_payload(_NETWORK_HEADER, offset, _ADDRESS_BYTES[version], at=0)


def load_destination_port(at: int) -> bytes:
    return _load_payload(_TRANSPORT_HEADER, offset=2, length=2, at=at)


def load_tcp_flags() -> bytes:
    return _load_payload(_TRANSPORT_HEADER, offset=13, length=1, at=0)


def load_protocol(at: int = 0) -> bytes:
    return _expression("meta", _register(1, at), number(2, _META_L4PROTO))


def load_original_ipv4_destination() -> bytes:
    """Load the address to which the connection's first packet was sent."""
    fields = number(2, _CT_IPV4_DESTINATION), attribute(3, _ORIGINAL)
    return _expression("ct", _register(1), *fields)


def if_reply() -> bytes:
    return _expression("ct", _register(1), number(2, _CT_DIRECTION)) + if_equal(_REPLY)


def add_to_mark(bits: int) -> bytes:
    """Set these bits in the packet's mark, and leave the others."""
    operands = value_data(4, as_loaded(~bits & 0xFFFFFFFF)), value_data(5, as_loaded(bits))
    return (
        _expression("meta", _register(1), number(2, _META_MARK))
        + _expression("bitwise", _register(1), _register(2), number(3, 4), *operands)
        + _expression("meta", number(2, _META_MARK), _register(3))
    )


def load_random(modulus: int, at: int = 0, offset: int = 0) -> bytes:
    fields = number(2, modulus), number(3, _RANDOM), number(4, offset)
    return _expression("numgen", _register(1, at), *fields)


def load_number(value: int, at: int = 0) -> bytes:
    """Load a number for a lookup. The program nft could not list the rule with load_value."""
    return load_random(1, at, offset=value)


def load_value(value: bytes, at: int = 0) -> bytes:
    return _expression("immediate", _register(1, at), value_data(2, value))


def mask(bits: bytes) -> bytes:
    operands = value_data(4, bits), value_data(5, bytes(len(bits)))
    return _expression("bitwise", _register(1), _register(2), number(3, len(bits)), *operands)


def if_equal(value: bytes) -> bytes:
    return _expression("cmp", _register(1), number(2, _EQUAL), value_data(3, value))


def if_unequal(value: bytes) -> bytes:
    return _expression("cmp", _register(1), number(2, _UNEQUAL), value_data(3, value))


def if_in_set(name: str) -> bytes:
    return _expression("lookup", text(1, name), _register(2))


def load_from_map(name: str) -> bytes:
    """Replace the loaded key with its value. The rule ends if the map lacks the key."""
    return _expression("lookup", text(1, name), _register(2), _register(3))


def verdict_from_map(name: str) -> bytes:
    return _expression("lookup", text(1, name), _register(2), number(3, _VERDICT_REGISTER))


def verdict(code: int, chain: str = "") -> bytes:
    return _expression("immediate", number(1, _VERDICT_REGISTER), verdict_data(2, code, chain))


def keep_in_set(name: str, seconds: int) -> bytes:
    fields = number(3, _UPDATE), _register(4), number(6, seconds * 1000, size=8)
    return _expression("dynset", text(1, name), *fields)


def dnat(version: int) -> bytes:
    """Send the connection to the loaded address, and to the port that follows that."""
    registers = _register(3), _register(5, at=address_registers(version))
    return _expression("nat", number(1, _DNAT), number(2, FAMILIES[version]), *registers)


def redirect() -> bytes:
    """Send the connection to the loaded port of the namespace itself."""
    return _expression("redir", _register(1))


def _load_payload(header: int, offset: int, length: int, at: int) -> bytes:
    fields = number(2, header), number(3, offset), number(4, length)
    return _expression("payload", _register(1, at), *fields)


def _register(kind: int, at: int = 0) -> bytes:
    return number(kind, _FIRST_REGISTER + at)


def _expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, text(1, name), nested(2, *attributes))
