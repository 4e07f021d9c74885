"""Builds a keystoneauth session from the settings. This module sends no request."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
from keystoneauth1 import exceptions, loading, session

from k8s_neutron import __version__
from k8s_neutron.config import clouds_yaml, values
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.runtime import deadlines
from k8s_neutron.runtime.outcome import BadSetting

_CONNECTIONS = 64
_EXAMPLE_URL = "https://keystone.example.org:5000/v3"


@dataclass(frozen=True, repr=False)
class Login:
    """A keystoneauth session, with the settings that choose endpoints from its catalog."""

    session: session.Session
    source: str  # Where the credentials came from, for messages.
    region: str | None
    interface: str
    endpoint: str | None
    secret_hint: str = ""  # A likely cause, for the message if Keystone refuses the credentials.


def prepare(settings: CloudSettings) -> Login:
    """Take the credentials from the options, or else from clouds.yaml or the OS_ variables."""
    verify: bool | str | None = None
    certificate: Any = None
    secret_hint = ""
    region, interface, endpoint = settings.region, settings.interface, settings.endpoint
    if settings.has_login and not (settings.cloud or settings.clouds_file):
        source, plugin = f"[{settings.auth_section}]", _plugin_from_options(settings)
        secret_hint = _hint_about_comments(settings)
    else:
        source, cloud = _cloud(settings.cloud, settings.clouds_file)
        plugin = cloud.get_auth()
        verify, certificate = cloud.get_requests_verify_args()
        if isinstance(verify, str) and not settings.ca_file:
            verify = values.authority_file(f"{source} cacert", verify)
        if certificate and not settings.client_certificate:
            files = certificate if isinstance(certificate, tuple) else (certificate, None)
            certificate = values.client_certificate((f"{source} cert", "key"), *files)
        region = region or cloud.get_region_name("network")
        interface = interface or cloud.get_interface("network")
        endpoint = endpoint or cloud.config.get("network_endpoint_override")

    if settings.ca_file:
        verify = values.authority_file("[neutron] cafile", settings.ca_file)
    if settings.client_certificate:
        options = ("[neutron] certfile", "[neutron] keyfile")
        certificate = values.client_certificate(
            options, settings.client_certificate, settings.client_key
        )
    if endpoint:
        example = "https://neutron.example.org:9696"
        endpoint = values.http_url("[neutron] endpoint_override", endpoint, example)
    keystone = session.Session(
        auth=plugin,
        session=_http_session(),
        verify=False if settings.insecure else verify,
        cert=certificate,
        timeout=settings.timeout,
        app_name="k8s-neutron",
        app_version=__version__,
    )
    return Login(keystone, source, region or None, interface or "public", endpoint, secret_hint)


def _hint_about_comments(settings: CloudSettings) -> str:
    """Return a hint for each secret whose end the configuration's parser took for a comment."""
    return " ".join(
        f'In {where}, " #" ends the {key} and starts a comment, unlike in other OpenStack '
        "services. If the rest belongs to it, put the whole value in quotes."
        for key, where in settings.cut_secrets.items()
    )


def _http_session() -> requests.Session:
    http = requests.Session()
    for scheme in ("http://", "https://"):
        http.mount(scheme, _Adapter(pool_maxsize=_CONNECTIONS))
    return http


class _Adapter(session.TCPKeepAliveAdapter):
    """An HTTP adapter whose timeout covers a whole request, also through a proxy."""

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs)
        deadlines.enforce(self.poolmanager)

    def proxy_manager_for(self, proxy: str, **kwargs: Any) -> Any:
        return deadlines.enforce(super().proxy_manager_for(proxy, **kwargs))


def _plugin_from_options(settings: CloudSettings) -> Any:
    """Return keystoneauth's plugin for the auth section, or raise for a missing option."""
    section, auth = f"[{settings.auth_section}]", dict(settings.auth)
    implied = "v3applicationcredential" if "application_credential_secret" in auth else "password"
    kind = (auth.get("auth_type") or auth.get("auth_plugin") or implied).lower()
    try:
        loader: Any = loading.get_plugin_loader(kind)
    except exceptions.NoMatchingPlugin:
        fix = "Write password, v3applicationcredential or another keystoneauth plugin."
        raise BadSetting(f"{section} auth_type", f"there is no {kind[:40]!r}. {fix}") from None
    if "auth_url" in auth:
        values.http_url(f"{section} auth_url", auth["auth_url"], _EXAMPLE_URL)
    # Setting default_domain_id instead would override a domain that is given by name.
    for owner, names in (("user", ("username",)), ("project", ("project_name", "tenant_name"))):
        has_domain = any(key.startswith((f"{owner}_domain", "default_domain")) for key in auth)
        if auth.keys() & names and not has_domain:
            auth[f"{owner}_domain_id"] = "default"

    def value_of(opt: loading.Opt) -> str | None:
        names = (spelling.dest for spelling in (opt, *opt.deprecated))
        return next((auth[name] for name in names if name in auth), None)

    chosen = {opt.dest for opt in loader.get_options() if value_of(opt)}
    for opt in loader.get_options():
        if (opt.required or opt.dest == "password") and opt.dest not in chosen:
            message = f"is not set. auth_type {kind} needs it."
            hint = _hint_about_comments(settings) if opt.dest in settings.cut_secrets else ""
            raise BadSetting(f"{section} {opt.dest}", f"{message} {hint}")
    if "password" in chosen and not chosen & {"username", "user_id"}:
        raise BadSetting(f"{section} username", f"is not set. auth_type {kind} needs it.")
    try:
        return loader.load_from_options_getter(value_of)
    except (exceptions.ClientException, ValueError) as error:
        raise BadSetting(f"{section} auth_type", f"{kind} lacks an option: {error}") from None


def _cloud(name: str | None, file: str | None) -> tuple[str, Any]:
    """Return the source of the credentials for messages, and openstacksdk's cloud region."""
    import openstack.config  # This import takes half of the controller's start, so it is lazy.

    if file:
        source = f"[neutron] clouds_file ({file})"
        file = values.readable_file("[neutron] clouds_file", file)
    elif name:
        source = f"[neutron] cloud ({name})"
    elif os.environ.get("OS_CLOUD") or os.environ.get("OS_AUTH_URL"):
        source = "$OS_CLOUD" if os.environ.get("OS_CLOUD") else "the OS_ variables"
    else:
        fix = "Set it with the credentials, or set [neutron] cloud to an entry of clouds.yaml."
        raise BadSetting("[neutron] auth_url", f"is not set. {fix}")
    try:
        if not file:
            return source, openstack.config.OpenStackConfig().get_one(name)
        return source, _cloud_in(file, name, source)
    except BadSetting:
        raise
    except (openstack.exceptions.ConfigException, exceptions.ClientException) as error:
        files = file or "/etc/openstack/clouds.yaml or $OS_CLIENT_CONFIG_FILE"
        fix = f"Check that {files} has it, is readable, and is valid YAML."
        raise BadSetting(source, f"{str(error).rstrip('.')}. {fix}") from None
    except Exception:
        # The library's own message may quote the file, secrets included.
        raise BadSetting(
            source, "clouds.yaml is not valid YAML of the usual shape. Correct it."
        ) from None


def _cloud_in(file: str, name: str | None, source: str) -> Any:
    import openstack.config

    document = clouds_yaml.read(Path(file), "[neutron] clouds_file")
    names = sorted(document["clouds"])
    if not name and len(names) > 1:
        raise BadSetting(source, f"set [neutron] cloud to one of: {', '.join(names[:10])}.")

    class OneFile(openstack.config.OpenStackConfig):
        """The library would decode the file by the locale, and skip it if it is malformed."""

        def _load_config_file(self) -> tuple[str, dict[str, Any]]:
            return file, document

    return OneFile([file], secure_files=[], load_envvars=False).get_one(name)
