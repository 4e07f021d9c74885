"""registry.py FOLDER ADDRESS PORT: serves the images of a folder to containerd."""

import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

folder, address, port = sys.argv[1:]
REQUEST = r"/v2/(?:(?:[\w-]+/)*([\w-]+)/(?:manifests|blobs)/([\w:.-]+))?(\?|$)"


class Registry(BaseHTTPRequestHandler):
    """Answers the requests for manifests and blobs."""

    def do_GET(self):
        wanted = re.match(REQUEST, self.path)
        content = b"{}"
        if not wanted:
            return self.send_error(404)
        if wanted[1]:
            file = Path(folder, wanted[2] if ":" in wanted[2] else f"{wanted[1]}:{wanted[2]}")
            if not file.exists():
                return self.send_error(404, "The lab has only busybox:latest for your pods")
            content = file.read_bytes()
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


ThreadingHTTPServer((address, int(port)), Registry).serve_forever()
