"""Gives the controller or the daemon the token of its service account."""

import base64
import json
import time
from dataclasses import replace
from pathlib import Path

from k8s_neutron.cli.doctor import rights
from k8s_neutron.cli.doctor.findings import OK
from k8s_neutron.cli.install import config_file
from k8s_neutron.cli.install.host import CONTROLLER, DAEMON, Host
from k8s_neutron.config import ini
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.kube.client import Kube, KubeClient, find
from k8s_neutron.kube.cluster import NAMESPACE, SECRETS
from k8s_neutron.kube.credentials import Credentials
from k8s_neutron.runtime import shipped
from k8s_neutron.runtime.outcome import Problem

AUTHORITY = "ca.crt"

_ACCOUNTS = {
    f"system:serviceaccount:{NAMESPACE}:k8s-neutron-{process}": process
    for process in (CONTROLLER, DAEMON)
}
_POLLS, _POLL_SECONDS = 60, 0.5


class Token:
    """The Kubernetes credentials of one process on a host."""

    def __init__(self, host: Host, process: str) -> None:
        self._host = host
        self._process = process
        self.path = host.directory / f"{process}-token"

    @property
    def is_missing(self) -> bool:
        """Return True if the configuration has no credentials, or only the other process's."""
        settings = self._settings()
        if settings.kubeconfig or settings.client_certificate:
            return False
        if not settings.token_file or not Path(settings.token_file).exists():
            return True
        return _process_of(settings.token_file) not in (self._process, None)

    @property
    def is_wanted(self) -> bool:
        """Return False if the operator has provided the credentials, which then stay."""
        return self.is_missing or self._settings().token_file == str(self.path)

    def client(self) -> KubeClient:
        return KubeClient(Credentials(self._settings()))

    def require_rights(self, kube: Kube | None = None) -> None:
        needed = rights.CONTROLLER if self._process == CONTROLLER else rights.DAEMON
        finding = next(iter(rights.check(kube or self.client(), needed, self._process)))
        if finding.result != OK:
            raise Problem("MissingRights", finding.message)

    def fetch(self, kube: Kube) -> tuple[bytes, bytes]:
        """Return the token and the cluster's CA certificate. Kubernetes adds both to the Secret."""
        name = f"k8s-neutron-{self._process}-token"
        for _ in range(_POLLS):
            secret = find(kube, f"{SECRETS}/{name}")
            data = (secret or {}).get("data") or {}
            if data.get("token") and data.get(AUTHORITY):
                return base64.b64decode(data["token"]), base64.b64decode(data[AUTHORITY])
            if secret is None and self._host.is_dry_run and self._process == CONTROLLER:
                return b"", b""  # A real run would have made the Secret.
            if secret is None:
                raise Problem("NoToken", f"There is no Secret {name}. {shipped.apply_advice()}.")
            time.sleep(_POLL_SECONDS)
        fix = "Check that kube-controller-manager runs, with --root-ca-file."
        raise Problem("NoToken", f"The Secret {NAMESPACE}/{name} gets no token. {fix}")

    def install(self, token: bytes, authority: bytes, server: str, trial: Path) -> None:
        """Write the files and the options, once the API server has accepted the token."""
        host, present = self._host, self._settings()
        authority_file = host.directory / AUTHORITY
        options = self._token_options()
        if not present.api_root:
            options["api_root"] = server
        if not present.ca_file and (not present.api_root or not present.token_file):
            options["ssl_ca_crt_file"] = str(authority_file)
        files = {self.path: token}
        ca_file = options.get("ssl_ca_crt_file", present.ca_file)
        if ca_file == str(authority_file):
            files[authority_file] = authority
            if host.may_replace(authority_file):
                ca_file = str(trial / AUTHORITY)

        if not host.is_dry_run:
            for path, content in files.items():
                (trial / path.name).write_bytes(content)
            api_root, token_file = present.api_root or server, str(trial / self.path.name)
            settings = replace(present, api_root=api_root, token_file=token_file, ca_file=ca_file)
            self.require_rights(KubeClient(Credentials(settings)))
        for path, content in files.items():
            host.put(path, content)
        config_file.set_options(host, {("kubernetes", key): at for key, at in options.items()})

    def _token_options(self) -> dict[str, str]:
        """Return the options that name the token.

        On a host with both processes, token_file is the controller's, since the commands need it.
        """
        options = self._host.config().options.kubernetes
        shared = options.token_file
        owner = _process_of(shared) if shared else None
        if self._process == DAEMON:
            is_apart = options.daemon_token_file or owner == CONTROLLER
            return {"daemon_token_file" if is_apart else "token_file": str(self.path)}
        if owner == DAEMON and not options.daemon_token_file:
            return {"token_file": str(self.path), "daemon_token_file": shared}
        return {"token_file": str(self.path)}

    def _settings(self) -> KubeSettings:
        return KubeSettings.read(self._host.config(), is_daemon=self._process == DAEMON)


def _process_of(token_file: str) -> str | None:
    """Return the process whose account the token names, or None for any other content."""
    try:
        claims = ini.decode(Path(token_file).read_bytes(), token_file).split(".")[1]
        return _ACCOUNTS.get(json.loads(base64.urlsafe_b64decode(f"{claims}=="))["sub"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
