"""An etcd and an API server on loopback, with no controller manager, scheduler or kubelet."""

import contextlib
import http.client
import json
import secrets
import ssl
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from ..layout import CHECKOUT, CONDA, DEBS, SERVICE_RANGES
from ..rest import DIRECT, Json
from ..shell import LabError, run, write
from .programs import running

_SERVER = "127.0.0.1:6443"
_ETCD = "http://127.0.0.1:2379"
_SECONDS_TO_REUSE = 30
_NAMESPACE, _ACCOUNT = "k8s-neutron", "k8s-neutron-controller"
_CONTROLLERS_WRITES = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
        {
            "level": "Metadata",
            "users": [f"system:serviceaccount:{_NAMESPACE}:{_ACCOUNT}"],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        },
    ],
}


class Cluster:
    """A client for the trial's API server, with an administrator's rights."""

    def __init__(self, folder: Path, token: str) -> None:
        self._folder = folder
        self._token = token
        self._certificate = folder / "apiserver.crt"
        self._own = threading.local()

    def call(self, method: str, path: str, body: Json | None = None, agent: str = "") -> Json:
        """The agent is who managedFields will name."""
        connection = self._own_connection()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self._headers() | {"Content-Type": kind, "User-Agent": agent or "kubectl"}
        connection.request(method, path, json.dumps(body) if body else None, headers)
        reply = connection.getresponse()
        answer: Json = json.load(reply)
        if reply.status >= 300:
            raise LabError(f"{method} {path}: {reply.status} {answer.get('message')}")
        return answer

    def each(self, path: str) -> Iterator[Json]:
        """A list in pages, since all pods at once would take gigabytes."""
        token = ""
        while True:
            page = self.call("GET", f"{path}?limit=500&continue={token}")
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return

    def watch(self, path: str) -> Iterator[Json]:
        """Each object as it is now, and again after each change."""
        with contextlib.closing(self._connect()) as connection:
            connection.request("GET", f"{path}?watch=true", headers=self._headers())
            for line in connection.getresponse():
                if (event := json.loads(line))["type"] != "ERROR":
                    yield event["object"]

    def is_ready(self) -> bool:
        with contextlib.closing(self._connect()) as connection:
            connection.request("GET", "/readyz", headers=self._headers())
            return connection.getresponse().status == 200

    def admit_controller(self) -> str:
        """Applies the shipped RBAC, and returns the configuration that logs in under it."""
        login = [f"--server=https://{_SERVER}", f"--certificate-authority={self._certificate}"]
        login += [f"--token={self._token}", f"--cache-dir={self._folder}/kubectl"]
        rbac = CHECKOUT / "etc/kubernetes/rbac.yaml"
        run(CONDA / "bin/kubectl", *login, "create", "--validate=false", "-f", rbac, env={})
        path = f"/api/v1/namespaces/{_NAMESPACE}/serviceaccounts/{_ACCOUNT}/token"
        granted = self.call("POST", path, {"spec": {"expirationSeconds": 86400}})
        write(self._folder / "token", granted["status"]["token"], 0o600)
        return (
            f"[kubernetes]\napi_root = https://{_SERVER}\n"
            f"token_file = {self._folder}/token\nssl_ca_crt_file = {self._certificate}\n"
        )

    def writes(self) -> Counter[str]:
        """The controller's, by the audit log. That has refused and idle ones too."""
        lines = (self._folder / "audit.json").read_text().split("\n")[:-1]
        events = map(json.loads, lines)
        return Counter(
            f"{event['verb']} Kubernetes {event['objectRef']['resource']}" for event in events
        )

    def _own_connection(self) -> http.client.HTTPSConnection:
        """The server closes an idle one, and a write must not be sent twice."""
        if time.monotonic() >= getattr(self._own, "expiry", 0):
            self._own.connection = self._connect()
        self._own.expiry = time.monotonic() + _SECONDS_TO_REUSE
        return cast(http.client.HTTPSConnection, self._own.connection)

    def _connect(self) -> http.client.HTTPSConnection:
        tls = ssl.create_default_context(cafile=self._certificate)
        return http.client.HTTPSConnection(_SERVER, context=tls, timeout=600)

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"}


@contextlib.contextmanager
def started(folder: Path) -> Iterator[Cluster]:
    token = secrets.token_hex()
    _write_files(folder, token)
    cluster = Cluster(folder, token)
    with running("etcd", folder, DEBS / "usr/bin/etcd", *_ETCD_FLAGS) as etcd:
        etcd.wait_until("etcd", lambda: DIRECT.open(f"{_ETCD}/health", timeout=5))
        with running("apiserver", folder, CONDA / "bin/kube-apiserver", *_SERVER_FLAGS) as server:
            server.wait_until("the API server", cluster.is_ready)
            yield cluster


def _write_files(folder: Path, token: str) -> None:
    key = folder / "apiserver.key"
    run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key)
    names = ["-subj", "/CN=apiserver", "-addext", "subjectAltName=IP:127.0.0.1"]
    names += ["-addext", "keyUsage=digitalSignature,keyCertSign"]
    run("openssl", "req", "-x509", *names, "-key", key, "-out", folder / "apiserver.crt")
    write(folder / "tokens.csv", f"{token},admin,admin,system:masters\n", 0o600)
    write(folder / "audit-policy.json", json.dumps(_CONTROLLERS_WRITES))


_ETCD_FLAGS = f"""
    --data-dir=etcd --listen-client-urls={_ETCD} --advertise-client-urls={_ETCD}
    --listen-peer-urls=http://127.0.0.1:2380 --experimental-watch-progress-notify-interval=1s
    --unsafe-no-fsync --quota-backend-bytes=8000000000
""".split()
# Without a controller manager, nothing makes service accounts or takes a new Node's taint away.
_SERVER_FLAGS = f"""
    --etcd-servers={_ETCD} --bind-address=127.0.0.1 --advertise-address=192.0.2.1
    --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
    --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key
    --token-auth-file=tokens.csv --authorization-mode=RBAC
    --service-account-issuer=https://kubernetes.default.svc
    --service-account-key-file=apiserver.key --service-account-signing-key-file=apiserver.key
    --service-cluster-ip-range={",".join(SERVICE_RANGES)}
    --audit-policy-file=audit-policy.json --audit-log-path=audit.json --audit-log-maxsize=1000
    --shutdown-watch-termination-grace-period=2s
""".split()
