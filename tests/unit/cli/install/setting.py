"""A cluster and a cloud on loopback, and hosts under temporary roots with a stand-in systemctl."""

import base64
import json
import sys
import threading
import urllib.parse
import uuid
from pathlib import Path
from unittest import mock

from k8s_neutron.cli.install import controller, node
from k8s_neutron.cli.install.host import Host
from k8s_neutron.cmd import flags
from tests.fakes import http
from tests.unit import samples
from tools.labctl.scale.cloud.server import CloudServer

PASSWORD = "hunter2"
SECRETS = "/api/v1/namespaces/k8s-neutron/secrets"
KUBELET = "system:node:n1"


class ApiServer:
    """Knows its users by their tokens, and fills a service account's Secret at once."""

    def __init__(self, test):
        self.folder = samples.folder(test)
        self.authority = http.certificate(self.folder, "ca.crt")
        self.url = http.serve(test, self._respond, self.authority)
        self.users = {"admin": "admin", KUBELET: KUBELET}
        self.objects = {"/api/v1/namespaces/kube-system": {"metadata": {"uid": str(uuid.uuid4())}}}
        self.grants_rights = True

    def kubeconfig(self, user):
        cluster = {"server": self.url, "certificate-authority": self.authority}
        document = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": user}}],
        }
        file = self.folder / f"{user.rpartition(':')[2]}.conf"
        file.write_text(json.dumps(document))
        return str(file)

    def token_of(self, process):
        secret = self.objects[f"{SECRETS}/k8s-neutron-{process}-token"]
        return base64.b64decode(secret["data"]["token"]).decode()

    def revoke(self, process):
        del self.users[self.token_of(process)]
        del self.objects[f"{SECRETS}/k8s-neutron-{process}-token"]

    def _respond(self, request):
        url = urllib.parse.urlsplit(request.path)
        user = self.users.get(request.headers["Authorization"].split()[1])
        may_fetch = any(
            path.endswith("rolebindings/k8s-neutron-node-install") for path in self.objects
        )
        if user is None:
            return 401, {"message": "Unauthorized"}
        if url.path.endswith("reviews"):
            status = {"allowed": self.grants_rights, "userInfo": {"username": user}}
            return 201, {"metadata": {}, "status": status}
        if user == KUBELET and not (may_fetch and url.path.endswith("daemon-token")):
            return 403, {"message": "Forbidden"}
        if request.command == "PATCH":
            return 200, self._apply(url.path, json.loads(request.body), "dryRun" in url.query)
        if url.path.endswith(("/nodes", "/servicecidrs")):
            ranges = [{"spec": {"cidrs": ["10.96.0.0/16"]}}] if "cidrs" in url.path else []
            return 200, {"metadata": {"resourceVersion": "1"}, "items": ranges}
        found = self.objects.get(url.path)
        return (200, found) if found else (404, {"message": "Not found"})

    def _apply(self, path, obj, is_dry_run):
        obj = {**self.objects.get(path, {}), **obj}
        if obj["kind"] == "Secret" and "data" not in obj:
            account = obj["metadata"]["name"].removesuffix("-token")
            claims = {"sub": f"system:serviceaccount:k8s-neutron:{account}", "n": str(uuid.uuid4())}
            token = f"eyJ.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode()}.x"
            self.users[token] = account
            data = {"token": token.encode(), "ca.crt": Path(self.authority).read_bytes()}
            obj["data"] = {key: base64.b64encode(value).decode() for key, value in data.items()}
        if not is_dry_run:
            self.objects[path] = obj
        return obj


class Site:
    def __init__(self, test):
        self._test = test
        self.api, self.folder = ApiServer(test), samples.folder(test)
        self.cloud = CloudServer(("127.0.0.1", 0))
        threading.Thread(target=self.cloud.serve_forever, args=[0.01], daemon=True).start()
        test.addCleanup(self.cloud.server_close)
        test.addCleanup(self.cloud.shutdown)
        auth = {"auth_url": f"{self.cloud.url}/v3", "user_id": "u", "password": PASSWORD}
        self.entry = {"auth_type": "v3password", "auth": auth}
        self.clouds_yaml = self.folder / "clouds.yaml"
        self.clouds_yaml.write_text(json.dumps({"clouds": {"mine": self.entry}}))

        self.bin = self.folder / "bin"
        self.bin.mkdir()
        for name in ("k8s-neutron", "k8s-neutron-controller", "k8s-neutron-daemon"):
            self.put_program(name, "")
        self.put_program("systemctl", f'echo "$*" >>{self.folder}/systemctl.log')
        samples.environment(test, PATH=str(self.bin), KUBECONFIG=self.api.kubeconfig("admin"))
        test.enterContext(mock.patch.object(sys, "argv", [str(self.bin / "k8s-neutron")]))
        test.enterContext(mock.patch.object(node.forwarding, "find_nft", lambda: "/sbin/nft"))

    def put_program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def new_host(self):
        host = Host(root=samples.folder(self._test))
        (host.root / "run/systemd/system").mkdir(parents=True)
        (host.root / "db.sock").touch()
        return host

    def install(self, host, role, *words):
        """Returns the log and the summary."""
        if role == "node":
            folders = f"--bin-dir={host.root}/cni", f"--conf-dir={host.root}/net.d"
            words = f"--kubelet-kubeconfig={self.api.kubeconfig(KUBELET)}", *folders, *words
        args = flags.parser().parse_args(["install", role, *map(str, words)])
        ovsdb = {"OS_OS_VIF_OVS__OVSDB_CONNECTION": f"{host.root}/db.sock"}
        install = controller.install if role == "controller" else node.install
        with mock.patch.dict("os.environ", ovsdb), self._test.assertLogs("k8s_neutron") as logs:
            summary = install(Host(args.dry_run, host.root), args, samples.folder(self._test))
        return "\n".join([*(record.getMessage() for record in logs.records), summary])

    def controller(self, *words):
        """A new host on which the first run has been made."""
        host = self.new_host()
        self.install(host, "controller", "--clouds-yaml", self.clouds_yaml, *words)
        return host

    def listed(self, kind):
        return self.cloud.answer("GET", ["v2.0", kind], {}, {})[kind]

    def systemctl_calls(self):
        log = self.folder / "systemctl.log"
        return log.read_text().splitlines() if log.exists() else []


def files_of(host):
    """What install has written, but for its record."""
    found = (path for path in (host.root / "etc").rglob("*") if path.is_file())
    return {path.name: path.read_text() for path in found if path != host.record}


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)
