"""The messages that change one nftables table, and the transaction that carries them."""

import enum
import socket
from collections.abc import Iterable, Sequence

from k8s_neutron.vif import netlink
from k8s_neutron.vif.netfilter import nfnetlink
from k8s_neutron.vif.netfilter.expressions import value_data
from k8s_neutron.vif.netfilter.nfnetlink import NetfilterSocket
from k8s_neutron.vif.netlink import nested, number, parse, text

PREROUTING, OUTPUT = 0, 3  # Hooks.

_SUBSYSTEM = 10
_NEW_TABLE, _DELETE_TABLE, _NEW_CHAIN, _DELETE_CHAIN, _NEW_RULE, _NEW_SET = 0, 2, 3, 5, 6, 9
_NEW_ELEMENTS, _GET_ELEMENTS, _DELETE_ELEMENTS, _GET_GENERATION = 12, 13, 14, 16
_BATCH_BEGIN, _BATCH_END = 16, 17
_IS_MAP, _HAS_TIMEOUTS, _IS_CHANGED_BY_RULES = 0x8, 0x10, 0x20
_VERDICT_TYPE = 0xFFFFFF00
_ELEMENTS_IN_A_MESSAGE = 400  # An attribute holds 64 KiB.
_MILLISECONDS_BETWEEN_COLLECTIONS = 60_000  # By default, each set wakes the kernel every second.


class Field(enum.IntEnum):
    """A part of a set's keys or values, with the number by which the program nft knows it."""

    IPV4_ADDRESS = 7
    IPV6_ADDRESS = 8
    PROTOCOL = 12
    PORT = 13
    NUMBER = 19


def element(key: bytes, data: bytes = b"") -> bytes:
    """Return an element of a set. In a map, data is a value_data or verdict_data of the type 2."""
    return nested(1, value_data(1, key), data)


def expiring_element(key: bytes, milliseconds: int) -> bytes:
    return nested(1, value_data(1, key), number(4, milliseconds, size=8))


def transaction(messages: bytes) -> bytes:
    """Wrap messages so that the kernel applies all of them at one moment, or none."""
    begin, end = (
        nfnetlink.message(kind, socket.AF_UNSPEC, resource=_SUBSYSTEM)
        for kind in (_BATCH_BEGIN, _BATCH_END)
    )
    return begin + messages + end


def read_generation(connection: NetfilterSocket) -> int:
    """Return the namespace's count of transactions, whichever table they have changed."""
    kind = _SUBSYSTEM << 8 | _GET_GENERATION
    (reply,) = connection.ask(nfnetlink.message(kind, socket.AF_UNSPEC, flags=netlink.ACK))
    return int.from_bytes(parse(reply)[1], "big")


class NftTable:
    """Encodes the messages for the table with this name and IP version."""

    def __init__(self, name: str, version: int) -> None:
        self._name = text(1, name)
        self._family = netlink.FAMILIES[version]

    def add(self) -> bytes:
        return self._message(_NEW_TABLE, flags=netlink.CREATE)

    def delete_if_exists(self) -> bytes:
        return self.add() + self._message(_DELETE_TABLE)

    def add_chain(self, name: str, rules: Iterable[bytes]) -> bytes:
        chain = self._message(_NEW_CHAIN, text(3, name), flags=netlink.CREATE)
        return chain + self._add_rules(name, rules)

    def add_nat_chain(self, name: str, hook: int, priority: int, rules: Iterable[bytes]) -> bytes:
        return self.add_base_chain(name, "nat", hook, priority, rules)

    def add_base_chain(
        self, name: str, kind: str, hook: int, priority: int, rules: Iterable[bytes]
    ) -> bytes:
        place = nested(4, number(1, hook), number(2, priority)), text(7, kind)
        chain = self._message(_NEW_CHAIN, text(3, name), *place, flags=netlink.CREATE)
        return chain + self._add_rules(name, rules)

    def delete_chain(self, name: str) -> bytes:
        return self._message(_DELETE_CHAIN, text(3, name))

    def add_set(self, name: str, key: Sequence[Field]) -> bytes:
        return self._add_set(name, key, 0)

    def add_expiring_set(self, name: str, key: Sequence[Field]) -> bytes:
        interval = number(12, _MILLISECONDS_BETWEEN_COLLECTIONS)
        return self._add_set(name, key, _HAS_TIMEOUTS | _IS_CHANGED_BY_RULES, interval)

    def add_map(self, name: str, key: Sequence[Field], value: Sequence[Field]) -> bytes:
        return self._add_set(name, key, _IS_MAP, _type_and_length(6, value))

    def add_verdict_map(self, name: str, key: Sequence[Field]) -> bytes:
        return self._add_set(name, key, _IS_MAP, number(6, _VERDICT_TYPE))

    def add_elements(self, name: str, elements: Sequence[bytes]) -> bytes:
        return self._change_elements(_NEW_ELEMENTS, name, elements, netlink.CREATE)

    def delete_elements(self, name: str, keys: Iterable[bytes]) -> bytes:
        return self._change_elements(_DELETE_ELEMENTS, name, list(map(element, keys)), 0)

    def read_expiring_set(self, connection: NetfilterSocket, name: str) -> dict[bytes, int]:
        """Return each key with the milliseconds that it has left. A missing set is empty."""
        dump = self._message(_GET_ELEMENTS, text(2, name), flags=netlink.DUMP)
        try:
            replies = connection.ask(dump)
        except FileNotFoundError:
            return {}
        lists = (parse(reply).get(3, b"") for reply in replies)
        elements = (parse(raw) for listed in lists for _, raw in netlink.split(listed))
        return {
            parse(found[1])[1]: int.from_bytes(found[5], "big")
            for found in elements
            if 1 in found and 5 in found
        }

    def _add_rules(self, chain: str, rules: Iterable[bytes]) -> bytes:
        flags = netlink.CREATE | netlink.APPEND
        return b"".join(
            self._message(_NEW_RULE, text(2, chain), nested(4, rule), flags=flags) for rule in rules
        )

    def _add_set(self, name: str, key: Sequence[Field], flags: int, *more: bytes) -> bytes:
        # The kernel demands an id for the transaction, although rules find the set by its name.
        fields = text(2, name), number(3, flags), _type_and_length(4, key), number(10, 1)
        return self._message(_NEW_SET, *fields, *more, flags=netlink.CREATE)

    def _change_elements(
        self, kind: int, name: str, elements: Sequence[bytes], flags: int
    ) -> bytes:
        parts = (
            nested(3, *elements[start : start + _ELEMENTS_IN_A_MESSAGE])
            for start in range(0, len(elements), _ELEMENTS_IN_A_MESSAGE)
        )
        return b"".join(self._message(kind, text(2, name), part, flags=flags) for part in parts)

    def _message(self, kind: int, *attributes: bytes, flags: int = 0) -> bytes:
        kind |= _SUBSYSTEM << 8
        return nfnetlink.message(kind, self._family, self._name, *attributes, flags=flags)


def _type_and_length(kind: int, fields: Sequence[Field]) -> bytes:
    """Return the two attributes that describe a set's keys or its values."""
    code = sum(field << 6 * place for place, field in enumerate(reversed(fields)))
    length = sum(16 if field is Field.IPV6_ADDRESS else 4 for field in fields)
    return number(kind, code) + number(kind + 1, length)
