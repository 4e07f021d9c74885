"""The section [neutron], and the settings with which a process logs in to OpenStack."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from oslo_config import cfg

from k8s_neutron.config.sections import Config, Sections
from k8s_neutron.runtime.outcome import BadSetting

_INTERFACES = ("public", "internal", "admin")


OPTIONS: Sections = {
    "neutron": [
        cfg.StrOpt(
            "cloud",
            help="An entry of clouds.yaml. Instead, this section may hold keystoneauth's options: "
            "auth_type, auth_url, and those of that type. With neither, the OS_ variables count.",
        ),
        cfg.StrOpt(
            "clouds_file",
            help="The clouds.yaml to read, and no other. If it has one entry, cloud may be unset.",
        ),
        cfg.StrOpt(
            "auth_type",
            deprecated_name="auth_plugin",
            help="A keystoneauth plugin, such as password or v3applicationcredential. "
            "All of its options are read from this section, not only those below.",
        ),
        cfg.StrOpt("auth_url", help="URL of Keystone."),
        *(
            cfg.StrOpt(name, secret=name.endswith(("password", "secret")), help=f"For {plugin}.")
            for plugin, names in (
                ("password", "username password user_domain_name project_name project_domain_name"),
                (
                    "v3applicationcredential",
                    "application_credential_id application_credential_secret",
                ),
            )
            for name in names.split()
        ),
        cfg.StrOpt("auth_section", help="Another section that holds auth_type and its options."),
        cfg.StrOpt("cafile", help="Certificates of the cloud's authority."),
        cfg.StrOpt("certfile", help="Client certificate."),
        cfg.StrOpt("keyfile", help="Key of the client certificate."),
        cfg.BoolOpt("insecure", default=False, help="Do not verify the cloud's certificates."),
        cfg.IntOpt("timeout", default=60, min=1, help="Seconds to wait for an answer."),
        cfg.StrOpt("region_name", help="Region of Neutron in the catalog."),
        cfg.StrOpt(
            "endpoint_type",
            deprecated_opts=[cfg.DeprecatedOpt("interface"), cfg.DeprecatedOpt("valid_interfaces")],
            help="Interface in the catalog: public, internal or admin. Of a list, the first.",
        ),
        cfg.StrOpt("endpoint_override", help="URL of Neutron, instead of the catalog's."),
    ],
}


@dataclass(frozen=True)
class CloudSettings:
    """The credentials for OpenStack, and how to find Neutron."""

    cloud: str | None = None
    clouds_file: str | None = None
    auth_section: str = "neutron"
    auth: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    insecure: bool = False
    timeout: float = 60
    region: str | None = None
    interface: str | None = None
    endpoint: str | None = None
    project: str | None = None
    # The file and line of each secret in auth that has lost its end as a comment, by key.
    cut_secrets: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_login(self) -> bool:
        """Return True if the options give credentials, so that the OS_ variables do not count."""
        in_section = self.auth.keys() & {"auth_type", "auth_plugin", "auth_url"}
        return bool(self.cloud or self.clouds_file or in_section)

    @classmethod
    def read(cls, config: Config) -> "CloudSettings":
        options = config.options.neutron
        section = (options.auth_section or "neutron").lower()
        if options.auth_section and section not in config.sections:
            raise BadSetting("[neutron] auth_section", f"there is no [{section}]. Add it.")
        prefix = f"OS_{section.upper()}__"
        exported = {
            name.removeprefix(prefix).lower(): value
            for name, value in os.environ.items()
            if name.startswith(prefix)
        }
        auth = {**config.sections.get(section, {}), **exported}
        return cls(
            cloud=options.cloud,
            clouds_file=options.clouds_file,
            auth_section=section,
            auth={key: value for key, value in auth.items() if value},
            ca_file=options.cafile,
            client_certificate=options.certfile,
            client_key=options.keyfile,
            insecure=options.insecure,
            timeout=options.timeout,
            region=options.region_name,
            interface=_catalog_interface(options.endpoint_type or ""),
            endpoint=options.endpoint_override,
            project=config.options.neutron_defaults.project,
            cut_secrets={
                key: where
                for (home, key), where in config.cut_secrets.items()
                if home == section and key not in exported
            },
        )


def _catalog_interface(endpoint_type: str) -> str | None:
    """Return the first interface in the option. Older files write public as publicURL."""
    interface = endpoint_type.partition(",")[0].strip().lower().removesuffix("url")
    if interface and interface not in _INTERFACES:
        raise BadSetting("[neutron] endpoint_type", f"write one of: {', '.join(_INTERFACES)}.")
    return interface or None
