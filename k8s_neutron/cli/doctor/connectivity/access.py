"""Logs in as the operator, and checks the rights that a run needs.

The controller's account lacks these rights on purpose: whoever may create pods can become root on
a hypervisor.
"""

import os
from dataclasses import replace
from pathlib import Path

from k8s_neutron.cli.doctor.findings import FAIL, OK, Finding, Findings
from k8s_neutron.cli.doctor.rights import Right, is_granted
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.config.sections import Config
from k8s_neutron.kube import lease
from k8s_neutron.kube.client import Kube, KubeClient
from k8s_neutron.kube.cluster import NAMESPACE
from k8s_neutron.kube.credentials import Credentials
from k8s_neutron.runtime.outcome import BadSetting

_FLAG = "--kubeconfig"
_FIX = f"Name a cluster administrator's kubeconfig with {_FLAG}."


class _OperatorCredentials(Credentials):
    """Its errors name the flag, since neither an option nor rbac.yaml is at fault."""

    def option(self, name: str) -> str:
        return _FLAG

    def fix_for_forbidden(self) -> str:
        return "Have that rule or quota exempt the namespaces k8s-neutron-doctor-*."


def open_kube(config: Config, flag: Path | None) -> KubeClient:
    """Find a kubeconfig as kubectl does. Without one, try the configured credentials."""
    usual = Path("~/.kube/config").expanduser()
    paths = str(flag.expanduser()) if flag else os.environ.get("KUBECONFIG")
    paths = paths or (str(usual) if os.access(usual, os.F_OK) else None)
    settings = KubeSettings.read(config)
    try:
        credentials = _OperatorCredentials(
            replace(settings, kubeconfig=paths or settings.kubeconfig)
        )
    except BadSetting as error:
        if not paths:
            raise BadSetting(_FLAG, f"no kubeconfig was found. {_FIX}") from None
        raise BadSetting(_FLAG, str(error).partition(": ")[2]) from None
    return KubeClient(credentials)


def needed_rights(namespace: str) -> list[Right]:
    networking = "networking.k8s.io"
    return [
        Right("list", "nodes"),
        *(Right(verb, "namespaces") for verb in ("create", "get", "list", "delete")),
        *(Right(verb, "pods", "", namespace) for verb in ("create", "list")),
        Right("create", "services", "", namespace),
        *(Right(verb, "networkpolicies", networking, namespace) for verb in ("create", "delete")),
        Right("get", "serviceaccounts", "", namespace, "default"),
        Right("list", "events", "", namespace),
        Right("get", "services", "", "default", "kubernetes"),
        Right("list", "endpointslices", "discovery.k8s.io", "kube-system"),
        Right("get", "leases", "coordination.k8s.io", NAMESPACE, lease.NAME),
    ]


def check_rights(kube: Kube, namespace: str) -> Findings:
    needed = needed_rights(namespace)
    if missing := [right for right in needed if not is_granted(kube, right)]:
        named = ", ".join(f"{right.verb} {right.resource}" for right in missing)
        yield Finding(FAIL, f"This account may not {named}. {_FIX}")
    yield Finding(OK, f"This account has the {len(needed)} rights that the checks need.")
