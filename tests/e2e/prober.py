"""Many connections at once between network namespaces, with what came of each."""

import contextlib
import itertools
import selectors
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tools.labctl import hosts, source_ports

# A connection that only arrives has leaked as surely as one that works.
SILENT, ARRIVED, ANSWERED = "silent", "arrived", "answered"

_KINDS = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}
_LONGEST_WAIT = 10
_AT_ONCE = 25  # The userspace datapath drops a larger burst.


class Probe(NamedTuple):
    source: str  # The name of a network namespace.
    address: str
    protocol: str
    port: int


class Prober:
    """It serves these ports in each network namespace, but only while it probes."""

    def __init__(self, ports):
        self._ports = ports
        self._threads = {}
        self._selector = selectors.DefaultSelector()
        self._serial = itertools.count()
        self._probes, self._outcomes = {}, {}

    def add(self, name, netns, serves=True):
        self._threads[name] = ThreadPoolExecutor(
            1, initializer=lambda: hosts.join_network(Path(netns))
        )
        for kind, port in itertools.product(_KINDS.values(), self._ports if serves else ()):
            server = self._threads[name].submit(socket.socket, socket.AF_INET6, kind).result()
            server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            server.setblocking(False)
            server.bind(("", port))
            if kind == socket.SOCK_STREAM:
                server.listen(1024)
            self._selector.register(server, selectors.EVENT_READ, self._serve)

    def close(self):
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()
        self._selector.close()
        for thread in self._threads.values():
            thread.shutdown()

    def run(self, probes, awaited=(), patience=0.6):
        """A busy machine may answer late, so those that are awaited get much longer."""
        self._probes, self._outcomes = {}, dict.fromkeys(probes, SILENT)
        try:
            for number, probe in enumerate(self._outcomes):
                self._dial(probe)
                if number % _AT_ONCE == 0:
                    self._turn(0.01, self._outcomes)
            self._turn(_LONGEST_WAIT, awaited)
            self._turn(patience, self._outcomes)
        finally:
            for client in self._probes:
                with contextlib.suppress(KeyError):
                    self._selector.unregister(client)
                client.close()
        return self._outcomes

    def _dial(self, probe):
        family = socket.AF_INET6 if ":" in probe.address else socket.AF_INET
        client = (
            self._threads[probe.source]
            .submit(socket.socket, family, _KINDS[probe.protocol])
            .result()
        )
        client.setblocking(False)
        source_ports.bind_next(client)
        client.connect_ex((probe.address, probe.port))
        self._probes[client] = probe, b"%d" % next(self._serial)
        self._selector.register(client, selectors.EVENT_WRITE, self._ask)

    def _turn(self, seconds, awaited):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and any(
            self._outcomes[probe] != ANSWERED for probe in awaited
        ):
            for key, _ in self._selector.select(left):
                with contextlib.suppress(OSError):
                    key.data(key.fileobj)

    def _ask(self, client):
        probe, token = self._probes[client]
        self._selector.modify(client, selectors.EVENT_READ, self._hear)
        if probe.protocol == "UDP":
            client.send(token)
        elif not client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._outcomes[probe] = ARRIVED

    def _hear(self, client):
        self._selector.unregister(client)
        if client.recv(20):
            self._outcomes[self._probes[client][0]] = ANSWERED

    def _serve(self, server):
        if server.type == socket.SOCK_STREAM:
            with server.accept()[0] as accepted:
                accepted.send(b"!")
            return
        heard, peer = server.recvfrom(20)
        self._outcomes.update(
            (probe, ARRIVED) for probe, token in self._probes.values() if token == heard
        )
        server.sendto(b"!", peer)
