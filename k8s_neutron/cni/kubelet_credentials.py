"""The kubelet's credentials, with which the daemon reads its node's pods, and makes every write.

Kubernetes confines a kubelet to its own node. RBAC can do that for no account of ours.
"""

import argparse
import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import kube_config
from kubernetes.config.config_exception import ConfigException

from k8s_neutron.cni import host_processes
from k8s_neutron.cni.host_files import on_host
from k8s_neutron.kube.credentials import ApiEndpoint, ReloadedCredentials, open_endpoint
from k8s_neutron.runtime.outcome import BadSetting, Outage
from k8s_neutron.runtime.reasons import Reason

USUAL_PLACES = (
    "/etc/kubernetes/kubelet.conf",  # kubeadm and kubespray
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
)

_OPTION = "[kubernetes] kubelet_kubeconfig"
_FIX = f"Join this node to the cluster, or set {_OPTION}."
_FILE_KEYS = {
    "cluster": ("certificate-authority",),
    "user": ("client-certificate", "client-key", "tokenFile"),
}


class KubeletCredentials(ReloadedCredentials):
    """Finds the kubelet's kubeconfig on first use, and follows the rotation of its certificate.

    A file that is missing or unusable is an Outage, since the kubelet may yet write it.
    """

    renews_itself = True

    def __init__(self, kubeconfig: str | None, clock: Callable[[], float] = time.monotonic) -> None:
        """Take kubeconfig as a path on the node, or None to search."""
        super().__init__(clock)
        self._named = kubeconfig
        self.kubeconfig = kubeconfig  # The file that was read last.

    def option(self, name: str) -> str:
        return f"the kubelet's kubeconfig {self.kubeconfig}"

    def refused_login(self) -> str:
        fix = f"Check that the kubelet runs and has renewed its certificate, or set {_OPTION}."
        return f"Kubernetes refuses the login of {self.kubeconfig}. {fix}"

    def fix_for_forbidden(self) -> str:
        fix = "If its Node has another name than the daemon uses, set [kubernetes] node_name."
        return f"The daemon has logged in with {self.kubeconfig}. {fix}"

    def _load(self) -> ApiEndpoint:
        # The kubelet's own choice is remembered, since it may be down at the next reload.
        self._named = self._named or _of_running_kubelet()
        self.kubeconfig = path = self._named or _newest_in_usual_places()
        client = Configuration()
        try:
            document = _read(Path(path))
            kube_config.load_kube_config_from_dict(document, None, client, False)  # type: ignore[no-untyped-call]
            return open_endpoint(client, self.option)
        except Outage:
            raise
        except BadSetting as error:
            raise _unavailable(str(error)) from None
        except OSError as error:
            cause = f"{error.filename or 'its certificate'}: {error.strerror}. {_FIX}"
        except Exception as error:
            if isinstance(error, ConfigException) and str(error).startswith("File does not exist"):
                cause = f"{error}. {_FIX}"
            else:  # The message may quote the file, secrets included.
                cause = f"it is malformed. Check it with: kubectl --kubeconfig {path} version"
        raise _unavailable(f"The kubelet's kubeconfig {path} cannot be used: {cause}")


def _unavailable(message: str) -> Outage:
    return Outage(Reason.KUBERNETES_UNAVAILABLE, message)


def _of_running_kubelet() -> str | None:
    for kubelet in host_processes.running("kubelet"):
        with contextlib.suppress(argparse.ArgumentError):
            path = kubelet.flag("--kubeconfig", default="")
            # A kubelet in a container may name a file that the node has elsewhere.
            if path.startswith("/") and os.access(on_host(path), os.F_OK):
                return path
    return None


def _newest_in_usual_places() -> str:
    """Return the file that was written last. Any other is left from an earlier cluster."""
    written = {}
    for path in USUAL_PLACES:
        with contextlib.suppress(OSError):
            written[path] = on_host(path).stat().st_mtime
    if not written:
        places = ", ".join(USUAL_PLACES)
        raise _unavailable(f"This node's kubelet has no kubeconfig yet, as in {places}. {_FIX}")
    return max(written, key=written.__getitem__)


def _read(path: Path) -> dict[str, Any]:
    """Return a kubeconfig of the node, with the paths by which this process reaches its files."""
    with on_host(path).open("rb") as file:
        if os.fstat(file.fileno()).st_uid not in (0, os.geteuid()):
            raise _unavailable(f"The kubelet's kubeconfig {path} must belong to root. {_FIX}")
        document: dict[str, Any] = yaml.safe_load(file)
    for kind, keys in _FILE_KEYS.items():
        for entry in document[f"{kind}s"]:
            fields = entry[kind]
            if "exec" in fields or "auth-provider" in fields:
                raise _unavailable(
                    f"The kubelet's kubeconfig {path} logs in through a program, and the daemon "
                    f"runs none. Set {_OPTION} to a file with this node's certificate or token."
                )
            # Each link is followed once, so that a rotation cannot part a certificate and its key.
            named = {key: fields[key] for key in keys if fields.get(key)}
            reached = {name: on_host(path.parent / name).resolve() for name in named.values()}
            fields |= {key: str(reached[name]) for key, name in named.items()}
    return document
