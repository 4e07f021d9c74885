"""The administrator's kubeconfig, which install and uninstall use and never copy."""

import os
from pathlib import Path

from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.kube.credentials import ApiEndpoint, Credentials
from k8s_neutron.runtime.outcome import BadSetting, Problem

_FLAG = "--kubeconfig"
_USUAL_PLACES = ("~/.kube/config", "/etc/kubernetes/admin.conf")


class AdministratorCredentials(Credentials):
    """The credentials of a kubeconfig, whose errors name the flag and not an option."""

    def __init__(self, kubeconfig: Path | None) -> None:
        """With None, take the kubeconfig that kubectl would, or else kubeadm's."""
        usual = (path for path in map(os.path.expanduser, _USUAL_PLACES) if Path(path).exists())
        found = kubeconfig or os.environ.get("KUBECONFIG") or next(usual, None)
        if not found:
            raise BadSetting(_FLAG, "name the kubeconfig of an administrator of the cluster.")
        super().__init__(KubeSettings(kubeconfig=str(found)))

    def option(self, name: str) -> str:
        return _FLAG

    def fix_for_forbidden(self) -> str:
        return f"Name an administrator's kubeconfig with {_FLAG}."

    def _load(self) -> ApiEndpoint:
        try:
            return super()._load()
        except BadSetting as error:
            raise Problem(error.reason, str(error).replace(super().option(""), _FLAG)) from None
