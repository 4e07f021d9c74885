"""Writes the text of the clouds.yaml that holds the controller's application credential."""

import json
from dataclasses import dataclass
from pathlib import Path

from k8s_neutron.cloud.login import Login
from k8s_neutron.runtime.outcome import BadSetting

CLOUD_NAME = "k8s-neutron"


@dataclass(frozen=True)
class CloudAddress:
    """Where the controller is to find the cloud. It holds nothing of the administrator's login."""

    auth_url: str
    interface: str
    region: str | None
    ca_file: str | None
    is_insecure: bool

    @classmethod
    def of(cls, login: Login, interface: str | None) -> "CloudAddress":
        """Return the address that the administrator uses, or the catalog's for this interface."""
        keystone, verify = login.session, login.session.verify
        auth_url = None if interface else getattr(keystone.auth, "auth_url", None)
        interface = interface or login.interface
        if auth_url is None:
            catalog = keystone.auth.get_access(keystone).service_catalog  # type: ignore[union-attr]
            urls = catalog.get_urls("identity", interface, login.region)
            if not urls:
                fix = "Choose from: openstack catalog show identity"
                raise BadSetting("--interface", f"Keystone has no {interface} endpoint. {fix}")
            auth_url = urls[0]
        ca_file = str(Path(verify).absolute()) if isinstance(verify, str) else None
        return cls(auth_url, interface, login.region, ca_file, is_insecure=verify is False)


def head(address: CloudAddress) -> list[str]:
    """Return the lines before the credential's. A string in JSON is one in YAML too."""
    fields = {
        "auth_type": "v3applicationcredential",
        "region_name": address.region,
        "interface": address.interface,
        "cacert": address.ca_file,
        "verify": False if address.is_insecure else None,
    }
    return [
        "clouds:",
        f"  {CLOUD_NAME}:",
        *(f"    {key}: {json.dumps(value)}" for key, value in fields.items() if value is not None),
        "    auth:",
        f"      auth_url: {json.dumps(address.auth_url)}",
    ]


def credential_lines(credential_id: str, secret: str) -> list[str]:
    return [
        f"      application_credential_id: {json.dumps(credential_id)}",
        f"      application_credential_secret: {json.dumps(secret)}",
    ]
