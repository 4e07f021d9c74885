"""The framing of netlink messages, and a socket that exchanges them."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator

# A request's flags.
ACK, DUMP, REPLACE, EXCLUSIVE, CREATE, APPEND = 0x4, 0x300, 0x100, 0x200, 0x400, 0x800
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}  # By IP version.

_SO_SNDBUFFORCE = 32
_REQUEST = 0x1
_ERROR, _DONE = 2, 3
_NESTED, _TYPE_MASK = 0x8000, 0x3FFF
_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_LARGEST_REPLY = 65536


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + padded(value)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode() + b"\0")


def number(kind: int, value: int, size: int = 4) -> bytes:
    return attribute(kind, value.to_bytes(size, "big", signed=value < 0))


def padded(value: bytes) -> bytes:
    return value + bytes(-len(value) % 4)


def request(kind: int, flags: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body


def split(attributes: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the value of each attribute."""
    start = 0
    while start < len(attributes):
        length, kind = _ATTRIBUTE.unpack_from(attributes, start)
        yield kind & _TYPE_MASK, attributes[start + _ATTRIBUTE.size : start + length]
        start += length + -length % 4


def parse(attributes: bytes) -> dict[int, bytes]:
    return dict(split(attributes))


class NetlinkSocket:
    """Talks to the namespace that its thread was in when it was opened, and keeps that alive.

    The kernel answers within the call that sends, so nothing here waits. A refusal is an OSError.
    After a refusal of several messages at once, the socket must not be used again.
    """

    def __init__(self, protocol: int) -> None:
        kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
        self._socket = socket.socket(socket.AF_NETLINK, kind, protocol)

    def close(self) -> None:
        """After a deletion in nftables, this waits some milliseconds for the kernel."""
        self._socket.close()

    def send(self, messages: bytes) -> None:
        """Send messages that get a reply only if they fail."""
        if len(messages) > _LARGEST_REPLY:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(messages))
        self._socket.send(messages)
        with contextlib.suppress(BlockingIOError):
            self._receive()

    def exchange(self, message: bytes) -> list[bytes]:
        """Return the body of each reply to a request that has the flag ACK or DUMP."""
        self._socket.send(message)
        replies: list[bytes] = []
        has_more = True
        while has_more:
            more, has_more = self._receive()
            replies += more
        return replies

    def _receive(self) -> tuple[list[bytes], bool]:
        data, start, replies = self._socket.recv(_LARGEST_REPLY), 0, list[bytes]()
        while start < len(data):
            length, kind, *_ = _HEADER.unpack_from(data, start)
            body = data[start + _HEADER.size : start + length]
            if kind in (_ERROR, _DONE):  # An acknowledgement is an error with the code 0.
                if code := -struct.unpack_from("=i", body)[0]:
                    raise OSError(code, os.strerror(code))
                return replies, False
            replies.append(body)
            start += length + -length % 4
        return replies, True
