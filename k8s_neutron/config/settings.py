"""The configuration as frozen values, one for each part of the program."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from k8s_neutron.config.extra_interfaces import ExtraInterfaceSettings, OvsOffer
from k8s_neutron.config.loader import Config
from k8s_neutron.config.nested import NestedSettings, is_nested
from k8s_neutron.config.options import DEFAULT_OVSDB
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.runtime.outcome import BadSetting

_SMALLEST_MTU = 68
_LONGEST_TAG = 60
_NODE = re.compile(r"\*|[a-z0-9][a-z0-9.-]*")
_HOST = re.compile(r"([\w.-]|\{node\})+")
_INTERFACES = ("public", "internal", "admin")


@dataclass(frozen=True)
class KubeSettings:
    kubeconfig: str | None = None
    api_root: str | None = None
    token_file: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    ca_file: str | None = None
    verify: bool = True

    @classmethod
    def read(cls, config: Config) -> "KubeSettings":
        given = config.options.kubernetes
        return cls(
            kubeconfig=given.kubeconfig,
            api_root=given.api_root,
            token_file=given.token_file,
            client_certificate=given.ssl_client_crt_file,
            client_key=given.ssl_client_key_file,
            ca_file=given.ssl_ca_crt_file,
            verify=given.ssl_verify_server_crt,
        )


@dataclass(frozen=True)
class CloudSettings:
    cloud: str | None = None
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

    @classmethod
    def read(cls, config: Config) -> "CloudSettings":
        given = config.options.neutron
        section = (given.auth_section or "neutron").lower()
        if given.auth_section and section not in config.sections:
            raise BadSetting("[neutron] auth_section", f"there is no [{section}]. Add it.")
        interface = (
            (given.endpoint_type or "").partition(",")[0].strip().lower().removesuffix("url")
        )
        if interface and interface not in _INTERFACES:
            raise BadSetting("[neutron] endpoint_type", f"write one of: {', '.join(_INTERFACES)}.")
        prefix = f"OS_{section.upper()}__"
        exported = {
            name.removeprefix(prefix).lower(): value
            for name, value in os.environ.items()
            if name.startswith(prefix)
        }
        auth = {**config.sections.get(section, {}), **exported}
        return cls(
            cloud=given.cloud,
            auth_section=section,
            auth={key: value for key, value in auth.items() if value},
            ca_file=given.cafile,
            client_certificate=given.certfile,
            client_key=given.keyfile,
            insecure=given.insecure,
            timeout=given.timeout,
            region=given.region_name,
            interface=interface or None,
            endpoint=given.endpoint_override,
            project=config.options.neutron_defaults.project,
            cut_secrets={
                key: where
                for (home, key), where in config.cut_secrets.items()
                if home == section and key not in exported
            },
        )


@dataclass(frozen=True)
class HostMap:
    hosts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, pairs: Sequence[str]) -> "HostMap":
        hosts = {}
        for pair in pairs:
            node, _, host = (part.strip() for part in pair.partition(":"))
            if not (_NODE.fullmatch(node) and _HOST.fullmatch(host)):
                message = f"{pair[:60]!r} will not do. Write pairs, as in: n1:cmp1, n2:cmp2"
                raise BadSetting("[neutron_defaults] host_map", message)
            hosts[node] = host
        return cls(hosts)

    def host_of(self, node: str) -> str:
        return self.hosts.get(node, self.hosts.get("*", node)).replace("{node}", node)


@dataclass(frozen=True)
class PodSettings:
    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    host_map: HostMap = field(default_factory=HostMap)
    bridge: str = "br-int"
    largest_mtu: int = 0
    tags: Sequence[str] = ()
    address_groups: bool = False
    nested: NestedSettings = field(default_factory=NestedSettings)
    extra_interfaces: ExtraInterfaceSettings = field(default_factory=ExtraInterfaceSettings)
    annotations: PodAnnotationSettings = field(default_factory=PodAnnotationSettings)

    @classmethod
    def read(cls, config: Config) -> "PodSettings":
        given = config.options.neutron_defaults
        if 0 < given.network_device_mtu < _SMALLEST_MTU:
            message = f"write 0, or at least {_SMALLEST_MTU}."
            raise BadSetting("[neutron_defaults] network_device_mtu", message)
        if any(len(tag) > _LONGEST_TAG for tag in given.resource_tags):
            message = f"shorten each tag to {_LONGEST_TAG} characters."
            raise BadSetting("[neutron_defaults] resource_tags", message)
        return cls(
            subnets=tuple(given.pod_subnet),
            security_groups=tuple(given.pod_security_groups),
            host_map=HostMap.parse(given.host_map),
            bridge=given.ovs_bridge,
            largest_mtu=given.network_device_mtu,
            tags=tuple(given.resource_tags),
            address_groups=given.use_address_groups,
            nested=NestedSettings.read(config),
            extra_interfaces=ExtraInterfaceSettings.read(config),
            annotations=PodAnnotationSettings.read(config),
        )


@dataclass(frozen=True)
class NodeSettings:
    name: str
    add_timeout: float
    ovsdb: str
    ignored_ovsdb: str | None  # A TCP address, which any process on the node could use.
    is_nested: bool
    trunk_device: str | None
    ovs_offer: OvsOffer
    state: Path = Path("/var/lib/k8s-neutron")

    @classmethod
    def read(cls, config: Config) -> "NodeSettings":
        ovsdb = config.options.os_vif_ovs.ovsdb_connection
        ovsdb = f"unix:{ovsdb}" if ovsdb.startswith("/") else ovsdb
        is_local = ovsdb.startswith("unix:")
        if not is_local and not ovsdb.startswith(("tcp:", "ssl:")):
            message = f"{ovsdb[:60]!r} is no socket. Write one, as in: {DEFAULT_OVSDB}"
            raise BadSetting("[os_vif_ovs] ovsdb_connection", message)
        return cls(
            name=config.options.kubernetes.node_name
            or os.environ.get("KUBERNETES_NODE_NAME")
            or socket.gethostname().lower(),
            add_timeout=config.options.cni_daemon.vif_annotation_timeout,
            ovsdb=ovsdb if is_local else DEFAULT_OVSDB,
            ignored_ovsdb=None if is_local else ovsdb,
            is_nested=is_nested(config),
            trunk_device=config.options.binding.link_iface,
            ovs_offer=OvsOffer.read(config),
        )
