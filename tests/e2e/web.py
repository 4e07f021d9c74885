"""HTTP servers and clients inside the lab's network namespaces, held by the test's own process."""

import collections
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.e2e import traffic

Reply = collections.namedtuple("Reply", "status text headers")


def serve(test, netns, name, port):
    """It answers with its name, and echoes what a proxy has told it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for header in ("X-Forwarded-For", "X-Forwarded-Proto"):
                self.send_header(header, self.headers.get(header, ""))
            self.end_headers()
            self.wfile.write(name.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("", port), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = traffic.reusable(traffic.socket_in(netns))
    server.socket.bind(("", port))
    server.socket.listen()
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    test.addCleanup(server.server_close)
    test.addCleanup(server.shutdown)


def get(source, address, host, path="/", tls=None, seconds=2):
    """With the status None if nothing answers. tls is an SSLContext."""
    opened = traffic.socket_in(source)
    opened.settimeout(seconds)
    try:
        opened.connect((address, 443 if tls else 80))
        opened = tls.wrap_socket(opened, server_hostname=host) if tls else opened
        opened.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        with http.client.HTTPResponse(opened) as response:
            response.begin()
            return Reply(response.status, response.read().decode(), response.headers)
    except (OSError, http.client.HTTPException):
        return Reply(None, "", {})
    finally:
        opened.close()
