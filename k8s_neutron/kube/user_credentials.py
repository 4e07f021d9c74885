"""Finds a user's credentials and namespace as kubectl does."""

import os
import time
from pathlib import Path

from kubernetes.client import Configuration
from kubernetes.config import kube_config

from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.kube import credentials
from k8s_neutron.kube.credentials import ApiEndpoint, ReloadedCredentials


class UserCredentials(ReloadedCredentials):
    """A kubeconfig's context, or in a pod without a kubeconfig, the pod's service account."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        super().__init__(time.monotonic)
        named = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
        self._paths = named or str(Path("~/.kube/config").expanduser())
        self._context = context
        has_kubeconfig = named or context or os.access(self._paths, os.F_OK)
        self._is_in_pod = not has_kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
        self.endpoint()

    @property
    def namespace(self) -> str:
        """The namespace of names without one."""
        if self._is_in_pod:
            file = credentials.service_account_file("namespace")
            return Path(file).read_text().strip() if file else "default"
        merged = kube_config.KubeConfigMerger(self._paths).config  # type: ignore[no-untyped-call]
        context = merged["contexts"].get_with_name(self._context or merged["current-context"])
        return str(context["context"].safe_get("namespace") or "default")

    def option(self, name: str) -> str:
        return "the pod's service account" if self._is_in_pod else "the kubeconfig"

    def refused_login(self) -> str:
        return f"Kubernetes refuses the login of {self.option('')}. Check it with: kubectl version"

    def fix_for_forbidden(self) -> str:
        return "Ask the cluster's administrator for that right."

    def _load(self) -> ApiEndpoint:
        client = Configuration()
        if not self._is_in_pod:
            credentials.read_kubeconfig(self._paths, client, self.option(""), self._context)
        elif authorization := credentials.read_options(KubeSettings(), client):
            client.api_key["authorization"] = authorization
        return credentials.open_endpoint(client, self.option)
