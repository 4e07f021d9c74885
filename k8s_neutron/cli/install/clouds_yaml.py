"""Copies one cloud of a clouds.yaml, with its certificates, to where the unit can read them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from k8s_neutron.cli.install import config_file
from k8s_neutron.cli.install.host import Host
from k8s_neutron.cli.report import some
from k8s_neutron.cloud import login
from k8s_neutron.cloud.session import Session
from k8s_neutron.config import clouds_yaml
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.runtime.outcome import BadSetting, Problem

_FLAG = "--clouds-yaml"
_NAME, _FILE = "k8s-neutron", "clouds.yaml"  # The copy's only entry, and the copy.
_CERTIFICATES = {"cacert": "cloud-ca.crt", "cert": "cloud-client.crt", "key": "cloud-client.key"}

FILE_NAMES = (_FILE, *_CERTIFICATES.values())


@dataclass(frozen=True, repr=False)
class CloudEntry:
    """An entry of a clouds.yaml, and the content of the files that it names, by their keys."""

    fields: dict[str, Any]
    certificates: dict[str, bytes]

    @classmethod
    def read(cls, file: Path, name: str | None) -> "CloudEntry":
        """Read the entry. As for the openstack client, a secure.yaml may hold its secrets."""
        file = file.expanduser()
        clouds = clouds_yaml.read(file, _FLAG)["clouds"]
        if name is None and len(clouds) == 1:
            (name,) = clouds
        if name not in clouds:
            raise BadSetting("--cloud", f"name one of the clouds in {file}: {some(list(clouds))}.")
        fields = clouds[name]
        if (secure := file.with_name("secure.yaml")).is_file():
            secrets = clouds_yaml.read(secure, _FLAG)["clouds"].get(name, {})
            fields = {**fields, **secrets, "auth": fields["auth"] | secrets.get("auth", {})}
        paths = {key: str(fields[key]) for key in _CERTIFICATES if fields.get(key)}
        return cls(fields, {key: _certificate(file, key, path) for key, path in paths.items()})

    def log_in(self, settings: CloudSettings, trial: Path) -> Session:
        """Return a session that Keystone has accepted, from files in the trial directory."""
        for path, content in self._files(trial).items():
            path.write_bytes(content)
        copy = str(trial / _FILE)
        try:
            session = Session(login.prepare(replace(settings, cloud=_NAME, clouds_file=copy)))
            session.scope()
        except Problem as problem:
            message = str(problem).replace(f"[neutron] clouds_file ({copy})", _FLAG)
            raise Problem(problem.reason, message.replace(f"{trial}/", "")) from None
        return session

    def install(self, host: Host) -> None:
        for path, content in self._files(host.directory).items():
            host.put(path, content)
        options = {"clouds_file": str(host.directory / _FILE), "cloud": _NAME}
        config_file.set_options(host, {("neutron", key): value for key, value in options.items()})

    def _files(self, directory: Path) -> dict[Path, bytes]:
        paths = {key: directory / _CERTIFICATES[key] for key in self.certificates}
        fields = self.fields | {key: str(path) for key, path in paths.items()}
        text = yaml.safe_dump({"clouds": {_NAME: fields}})
        files = {path: self.certificates[key] for key, path in paths.items()}
        return files | {directory / _FILE: text.encode()}


def _certificate(file: Path, key: str, name: str) -> bytes:
    """Read a file that an entry names. It may have been copied to this host with the entry."""
    path = Path(name).expanduser()
    for candidate in (file.parent / path, path, file.parent / path.name):
        if candidate.is_file():
            return candidate.read_bytes()
    fix = f"Put {path.name} beside {file.name}."
    raise BadSetting(_FLAG, f"{file} has {key}: {name}, which is missing. {fix}")
