"""Sockets inside pods, held by the test's own process."""

import contextlib
import ctypes
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_PATIENCE = 20


def socket_in(netns, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
    def enter_and_open():
        with Path(netns).open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
        return socket.socket(family, kind, protocol)

    with ThreadPoolExecutor(1) as thread:
        opened = thread.submit(enter_and_open).result()
    opened.settimeout(_PATIENCE)
    return opened


def _family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def send_over_tcp(source, target, address, payload, port=0, dial=None):
    """Returns what has arrived, and the address that it came from."""
    family = _family(address)
    with socket_in(target, family) as listener, socket_in(source, family) as client:
        listener.bind((address, port))
        listener.listen()
        client.connect(dial or listener.getsockname())
        accepted, peer = listener.accept()
        accepted.settimeout(_PATIENCE)
        with accepted, ThreadPoolExecutor(1) as thread:
            thread.submit(lambda: (client.sendall(payload), client.shutdown(socket.SHUT_WR)))
            return accepted.makefile("rb").read(), peer[0]


@contextlib.contextmanager
def udp_pair(source, target, address, port=0, dial=None):
    family = _family(address)
    with (
        socket_in(source, family, socket.SOCK_DGRAM) as client,
        socket_in(target, family, socket.SOCK_DGRAM) as server,
    ):
        server.bind((address, port))
        client.connect(dial or server.getsockname())
        yield client, server


def echo(client, server, payload):
    client.send(payload)
    heard, peer = server.recvfrom(65536)
    server.sendto(heard, peer)
    return client.recv(65536)


class Stream:
    """Numbered datagrams there and back, about 100 a second. None is ever sent twice."""

    def __init__(self, source, target):
        self._pair = udp_pair(source, target.netns, target.ip)
        self._ending = threading.Event()
        self.answered = 0
        self.lost = []

    def __enter__(self):
        self._thread = threading.Thread(target=self._run, args=self._pair.__enter__())
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._thread.join()
        self._pair.__exit__(None, None, None)

    def _run(self, client, server):
        for number in range(60_000):
            try:
                echo(client, server, b"%d" % number)
                self.answered += 1
            except OSError:
                self.lost.append(number)
            if self._ending.wait(0.01):
                return
