"""Throughput, latency and connections per second between two network namespaces."""

import contextlib
import socket
import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..chaos import netns
from ..shell import step, wait_for
from . import pods
from .listeners import reset_at_close

PORT = 7100

_ROUNDS = 5
_SECONDS = 0.5
_PATIENCE = 10
_CHUNK = bytes(1 << 18)


class Way(NamedTuple):
    """The network namespaces at both ends, and the address that the client calls."""

    client: Path
    server: Path
    address: str


def measure_with_ours(with_table: tuple[str, str, str], bare: tuple[str, str, str]) -> None:
    """Each is a client, a server and its cluster IP. No daemon may run, or it restores tables."""
    for pod in bare[:2]:
        netns.delete_tables(netns.of_pod(pod))
    compare(_ways("with a table", *with_table) | _ways("without a table", *bare))


def measure_with_kube_proxy(client: str, server: str, cluster_ip: str) -> None:
    compare(_ways("kube-proxy", client, server, cluster_ip))


def _ways(title: str, client: str, server: str, cluster_ip: str) -> dict[str, Way]:
    ends = netns.of_pod(client), netns.of_pod(server)
    return {
        f"{title}, to the cluster IP": Way(*ends, cluster_ip),
        f"{title}, to the pod": Way(*ends, pods.read(server, "default")["status"]["podIP"]),
    }


def compare(ways: Mapping[str, Way]) -> None:
    """The ways take turns, since the machine's speed drifts."""
    step("Measuring throughput, latency and connections per second")
    figures: dict[str, list[tuple[float, float, float]]] = {title: [] for title in ways}
    for _ in range(_ROUNDS):
        for title, way in ways.items():
            figures[title].append(_measure(way))
    for title, rounds in figures.items():
        bits, trips, connections = (sorted(column) for column in zip(*rounds, strict=True))
        print(
            f"{title}: {_spread(bits, 1e6)} Mbit/s, {_spread(trips, 1e-6)} µs a round trip, "
            f"{_spread(connections, 1)} connections/s"
        )


def _spread(ordered: list[float], unit: float) -> str:
    median = statistics.median(ordered)
    return f"{median / unit:.0f} ({ordered[0] / unit:.0f} to {ordered[-1] / unit:.0f})"


def _measure(way: Way) -> tuple[float, float, float]:
    with netns.inside(way.server):
        listener = socket.create_server(("", PORT))
    with listener, netns.inside(way.client):
        listener.settimeout(_PATIENCE)
        wait_for(f"{way.address} to answer", lambda: _is_answered(listener, way.address), 60)
        ends = listener, way.address
        return _bits_a_second(*ends), _round_trip_seconds(*ends), _connections_a_second(*ends)


def _is_answered(listener: socket.socket, address: str) -> bool:
    with contextlib.suppress(OSError):
        _connect_once(listener, address, 1)
        return True
    return False


def _connect_once(listener: socket.socket, address: str, timeout: float) -> None:
    with socket.socket() as client:
        reset_at_close(client)
        client.settimeout(timeout)
        client.connect((address, PORT))
        accepted = listener.accept()[0]
    reset_at_close(accepted)
    accepted.close()


def _connections_a_second(listener: socket.socket, address: str) -> float:
    """One connection at a time."""
    count, began = 0, time.monotonic()
    while (seconds := time.monotonic() - began) < _SECONDS:
        _connect_once(listener, address, _PATIENCE)
        count += 1
    return count / seconds


def _round_trip_seconds(listener: socket.socket, address: str) -> float:
    """The median for one byte there and back, on an open connection."""
    client = socket.create_connection((address, PORT), _PATIENCE)
    with client, listener.accept()[0] as accepted:
        accepted.settimeout(_PATIENCE)
        trips, end = [], time.monotonic() + _SECONDS
        while (began := time.monotonic()) < end:
            client.sendall(b"?")
            accepted.sendall(accepted.recv(1))
            client.recv(1)
            trips.append(time.monotonic() - began)
        return statistics.median(trips)


def _bits_a_second(listener: socket.socket, address: str) -> float:
    def send() -> None:
        while time.monotonic() - began < _SECONDS:
            client.sendall(_CHUNK)
        client.shutdown(socket.SHUT_WR)

    client = socket.create_connection((address, PORT), _PATIENCE)
    with client, listener.accept()[0] as accepted, ThreadPoolExecutor(1) as thread:
        accepted.settimeout(_PATIENCE)
        received, buffer, began = 0, bytearray(_CHUNK), time.monotonic()
        sending = thread.submit(send)
        while count := accepted.recv_into(buffer):
            received += count
        sending.result()
        return 8 * received / (time.monotonic() - began)
