"""The lab's certificate authority, the cluster's identities, and the cloud's certificate."""

import json
from pathlib import Path

from .layout import ADDRESS, API_SERVER, CTL, NODES, PKI, on_disk
from .shell import run, write

CA = PKI / "ca.crt"
KUBELET_KUBECONFIG = "/etc/kubernetes/kubelet.conf"

_KUBELET_CERTIFICATE = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")


def make_all() -> None:
    PKI.mkdir(parents=True)
    _key("service-accounts")
    # Python 3.13 and later refuse a CA that has no keyUsage.
    _certificate("ca", "/CN=lab-ca", "-addext", "keyUsage=critical,keyCertSign")
    identity("apiserver", "/CN=apiserver", f"IP:{CTL},IP:10.96.0.1,DNS:kubernetes.default.svc")
    _issue("openstack", "/CN=openstack", f"IP:{CTL}")
    identity("admin", "/O=system:masters/CN=admin")
    for name in ("kube-controller-manager", "kube-scheduler", "kube-proxy"):
        identity(name, f"/CN=system:{name}")
    for node in NODES:
        node_identity(node, ADDRESS[node])


def node_identity(node: str, address: str) -> None:
    identity(node, f"/O=system:nodes/CN=system:node:{node}", f"IP:{address}")


def _key(name: str) -> Path:
    path = PKI / f"{name}.key"
    run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", path)
    return path


def _certificate(name: str, subject: str, *options: str) -> None:
    request = ["openssl", "req", "-x509", "-days", "365", "-subj", subject, *options]
    run(*request, "-key", _key(name), "-out", PKI / f"{name}.crt")


def _issue(name: str, subject: str, other_names: str) -> None:
    options = ["-CA", str(CA), "-CAkey", f"{PKI}/ca.key", "-addext", "basicConstraints=CA:FALSE"]
    if other_names:
        options += ["-addext", f"subjectAltName={other_names}"]
    _certificate(name, subject, *options)


def identity(name: str, subject: str, other_names: str = "") -> None:
    """A certificate, and a kubeconfig that uses it."""
    _issue(name, subject, other_names)
    _write_kubeconfig(PKI / f"{name}.conf", f"{PKI}/{name}.crt", f"{PKI}/{name}.key")


def give_to_kubelet(node: str) -> None:
    """Puts a node's identity where kubeadm does, with the link that a rotation replaces."""
    first = _KUBELET_CERTIFICATE.with_name("kubelet-client-first.pem")
    pair = "".join((PKI / f"{node}.{part}").read_text() for part in ("crt", "key"))
    write(on_disk(node, str(first)), pair, 0o600)
    on_disk(node, str(_KUBELET_CERTIFICATE)).symlink_to(first)
    current = str(_KUBELET_CERTIFICATE)
    _write_kubeconfig(on_disk(node, KUBELET_KUBECONFIG), current, current)


def _write_kubeconfig(path: Path, certificate: str, key: str) -> None:
    user = {"client-certificate": certificate, "client-key": key}
    cluster = {"server": API_SERVER, "certificate-authority": str(CA)}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
    }
    write(path, json.dumps(kubeconfig, indent=2), 0o600)
