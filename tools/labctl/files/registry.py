"""registry.py FOLDER ADDRESS PORT: serves the image busybox to containerd."""

import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

folder, address, port = sys.argv[1:]


class Registry(BaseHTTPRequestHandler):
    """Answers the requests for the manifest and the blobs of one image."""

    def do_GET(self):
        wanted = re.match(r"/v2/(?:library/busybox/(?:manifests|blobs)/([\w:]+))?(\?|$)", self.path)
        if not wanted or not Path(folder, wanted[1] or "").exists():
            return self.send_error(404, "The lab has only busybox:latest")
        content = Path(folder, wanted[1]).read_bytes() if wanted[1] else b"{}"
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


ThreadingHTTPServer((address, int(port)), Registry).serve_forever()
