import contextlib
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

from cryptography import x509

from tests.certificates import self_signed


def certificate(folder, name):
    """A file with a self-signed certificate for 127.0.0.1, and its key."""
    (folder / name).write_bytes(
        b"".join(self_signed(name, x509.IPAddress(ip_address("127.0.0.1"))))
    )
    return str(folder / name)


def drip(request, beginning):
    """Never ends its answer, and is never silent for long."""
    with contextlib.suppress(OSError):
        request.wfile.write(beginning)
        for _ in range(12_000):
            request.wfile.write(b" ")
            time.sleep(0.01)


# In the status line's wake, and in the body.
DRIPS = (b"HTTP/1.1 200 OK\r\nX-Slow:", b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")


def serve(test, respond, certificate_file=None, tls=None):
    """Returns the URL of a loopback server. respond returns status, body, headers; or writes."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := respond(self):
                status, body, *headers = reply
                content = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in (("X-Subject-Token", "a-token"), *headers):
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(content)))
                if self.close_connection:  # Or the client would try to use it again.
                    self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(content)
            else:
                self.close_connection = True

        do_GET = do_POST = do_PATCH = answer

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if certificate_file:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate_file)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    test.addCleanup(server.server_close)
    test.addCleanup(server.shutdown)
    return f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
