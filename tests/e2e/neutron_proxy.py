"""Stands between the controller and the lab's Neutron, to play other backends and faults."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.e2e import lab
from tools.labctl import layout, rest


class NeutronProxy(ThreadingHTTPServer):
    def __init__(self, test_class):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        test_class.addClassCleanup(self.server_close)
        test_class.addClassCleanup(self.shutdown)
        test_class.addClassCleanup(lab.configure, "controller", None)
        url = f"http://127.0.0.1:{self.server_port}"
        self.config = f"[neutron]\nendpoint_override = {url}\n"
        lab.configure("controller", self.config + lab.NO_WARM_PORTS)

    def reset(self):
        self.edit_port = lambda port: None
        self.before_request = lambda method, path: None
        self.loses_reply = lambda method, path: False


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        connect = rest.connect if layout.CLOUD_CA else http.client.HTTPConnection
        neutron = connect(layout.NEUTRON.partition("//")[2], timeout=120)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.before_request(self.command, self.path)
        neutron.request(self.command, self.path, body, dict(self.headers))
        reply = neutron.getresponse()
        content = reply.read()
        neutron.close()
        if self.server.loses_reply(self.command, self.path):
            return
        if content:
            answer = json.loads(content)
            for port in answer.get("ports", [answer["port"]] if "port" in answer else []):
                if port.get("device_id", "").startswith(("pod:", "warm:")):
                    self.server.edit_port(port)
            content = json.dumps(answer).encode()
        self.send_response(reply.status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass
