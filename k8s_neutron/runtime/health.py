"""The HTTP side of a process: /alive, /ready and /metrics."""

import contextlib
import errno
import socket
import socketserver
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler

import prometheus_client

from k8s_neutron.runtime.outcome import BadSetting

# Returns why the process cannot do its work, or None if it can.
Readiness = Callable[[], str | None]


class HealthServer(socketserver.ThreadingTCPServer):
    """Answers probes and Prometheus on one port."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: str, port: int, option: str, readiness: Readiness) -> None:
        """Listen on the address. An empty one means all, of both families if there are both.

        option names the port's setting in an error.
        """
        self.readiness = readiness
        if ":" in address or (not address and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((address, port), _Handler)
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                fix = "Stop what listens there, or set another port."
            else:
                option, fix = "[DEFAULT] http_address", "Set an address of this machine."
            where = f"{address or '*'} port {port}"
            raise BadSetting(option, f"cannot listen on {where}: {error.strerror}. {fix}") from None

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


class _Handler(BaseHTTPRequestHandler):
    """Answers one HTTP request."""

    server: HealthServer
    timeout = 10

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/alive":
                self._reply(200, b"ok\n")
            case "/ready":
                obstacle = self.server.readiness()
                self._reply(503 if obstacle else 200, f"{obstacle or 'ok'}\n".encode())
            case "/metrics":
                self._reply(200, prometheus_client.generate_latest(), "; version=0.0.4")
            case _:
                self._reply(404, b"There are /alive, /ready and /metrics.\n")

    def _reply(self, status: int, body: bytes, parameters: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"text/plain{parameters}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since probes would drown the log."""
