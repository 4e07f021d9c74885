"""The daemon's unix socket: one call in and one answer out, for root alone.

Each is a line of JSON, unless the plugin has relayed it. See relay.send.
"""

import contextlib
import fcntl
import json
import logging
import os
import select
import socket
import socketserver
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from k8s_neutron.cni import executable, relay
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

Run = Callable[[CniRequest, Callable[[], bool]], Any]

_LARGEST_REQUEST = 4 * relay.LARGEST_CONFIG
_SECONDS_TO_ASK = 5


def lock_directory(directory: Path) -> None:
    """Lock the socket's directory until this process ends, so that only one daemon runs."""
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o700)
    try:
        fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Problem(
            "AlreadyRunning", f"Another daemon uses {directory}. Stop it first."
        ) from None


class CniServer(socketserver.ThreadingUnixStreamServer):
    """Answers each connection in a thread of its own."""

    request_queue_size = 1024

    def __init__(self, path: Path, run: Run, stopping: threading.Event) -> None:
        self.run = run
        self.stopping = stopping
        self.daemon_threads = True
        self._busy = 0
        self._idle = threading.Condition()
        path.unlink(missing_ok=True)
        super().__init__(str(path), _Connection)
        path.chmod(0o600)

    def serve(self) -> None:
        """Serve until the daemon is stopping and the calls under way have ended."""
        self.timeout = 0.2
        while not self.stopping.is_set():
            self.handle_request()
        self.server_close()
        with self._idle:
            self._idle.wait_for(lambda: not self._busy)

    def count_calls(self, change: int) -> None:
        with self._idle:
            self._busy += change
            self._idle.notify_all()


class _Connection(socketserver.BaseRequestHandler):
    """Reads one call, runs it, and sends the answer."""

    server: CniServer
    request: socket.socket

    def setup(self) -> None:
        self.server.count_calls(+1)

    def finish(self) -> None:
        self.server.count_calls(-1)

    def handle(self) -> None:
        command, version, code, started = "invalid", None, 0, time.monotonic()
        is_relayed = False
        try:
            self._require_root()
            received = self._receive()
            if is_relayed := received.startswith(relay.RELAYED):
                variables, config = _parse_relayed(received)
                version = config.get("cniVersion")
                executable.validate(variables, config)
                call = CniRequest(variables, config)
            else:
                call = CniRequest.parse(_parse_line(received))
            command, version = call.command, call.version
            output = self.server.run(call, self._caller_is_gone)
        except Exception as error:
            if not isinstance(error, CniError):
                LOG.exception("%s has failed", command)
                error = CniError(executable.FAILED, f"The daemon has failed: {error!r}")
            elif command != "STATUS":
                LOG.warning("%s is refused with code %d: %s", command, error.code, error)
            code, output = error.code, error.to_json(version)
        metrics.CNI_REQUESTS.labels(command, code).inc()
        metrics.CNI_SECONDS.labels(command).observe(time.monotonic() - started)
        if code and self.server.stopping.is_set():
            return  # Unanswered, the executable asks the next daemon.
        with contextlib.suppress(OSError):
            self.request.settimeout(_SECONDS_TO_ASK)
            self.request.sendall(_encode_answer(1 if code else 0, output, is_relayed))

    def _require_root(self) -> None:
        peer = self.request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        # The daemon's user is root, except in unit tests.
        if struct.unpack("3i", peer)[1] != os.geteuid():
            raise CniError(executable.IO_FAILURE, "Only root may call the daemon.")

    def _receive(self) -> bytes:
        """Read a line, or a relayed call to its end."""
        received = bytearray()
        deadline = time.monotonic() + _SECONDS_TO_ASK
        try:
            while received.startswith(relay.RELAYED) or not received.endswith(b"\n"):
                self.request.settimeout(max(deadline - time.monotonic(), 0.001))
                if not (chunk := self.request.recv(1 << 16)):
                    break
                received += chunk
                if len(received) > _LARGEST_REQUEST:
                    raise CniError(executable.BAD_CONFIG, "The request is over 4 MiB.")
        except OSError:
            message = f"No whole request came within {_SECONDS_TO_ASK} s."
            raise CniError(executable.IO_FAILURE, message) from None
        return bytes(received)

    def _caller_is_gone(self) -> bool:
        hangups = select.poll()
        hangups.register(self.request, select.POLLHUP)
        return self.server.stopping.is_set() or bool(hangups.poll(0))


def _parse_line(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise CniError(executable.UNDECODABLE, "The request is not JSON.") from None


def _parse_relayed(received: bytes) -> tuple[dict[str, str], dict[str, object]]:
    """Return the variables and the network configuration."""
    text, _, content = received.removeprefix(relay.RELAYED).partition(b"\0\0")
    pairs = (pair.partition("=") for pair in os.fsdecode(text).split("\0"))
    return {name: value for name, _, value in pairs}, executable.decode(content)


def _encode_answer(status: int, output: object, is_relayed: bool) -> bytes:
    if is_relayed:
        return relay.RELAYED + bytes([status]) + json.dumps(output).encode() + b"\n"
    return json.dumps({"status": status, "output": output}).encode() + b"\n"
