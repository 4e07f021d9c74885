"""The parsed form of a Service."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address

from k8s_neutron.kube.annotation_keys import (
    BACKEND_GROUP_KEY,
    BACKEND_TAG_KEY,
    PrefixedKeys,
    find_prefixed_keys,
)
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind
from k8s_neutron.runtime.addresses import unicast_addresses

DEFAULT_AFFINITY_SECONDS = 10800
MOST_PORTS = 256  # A Service's further ports are not served.

_LONGEST_NAME = 255
_OTHER_PROXY = "service.kubernetes.io/service-proxy-name"
# Keys with these words are kept, since one may be a misspelling of a known key.
_ANNOTATION_WORDS = ("openstack", "balanc", "internal")
# Kubernetes' service controller adds this for every cloud provider, before it does anything else.
_CLOUD_PROVIDER_FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
_OTHER_CONTROLLERS_ANNOTATIONS = (
    "metallb.io/",
    "metallb.universe.tf/",
    "kube-vip.io/",
    "lbipam.cilium.io/",
)


@dataclass(frozen=True, slots=True)
class ServicePort:
    """One port of a Service or of an EndpointSlice."""

    name: str
    protocol: str
    number: int
    # Only a Service's port has these. The target may be the name of a container's port.
    target: int | str = 0
    node_port: int = 0


@dataclass(frozen=True, slots=True)
class Service:
    """The fields of a Service that the controller and the daemon read."""

    namespace: str
    name: str
    uid: str
    type: str = "ClusterIP"
    addresses: tuple[str, ...] = ()  # The cluster IPs.
    ports: tuple[ServicePort, ...] = ()
    selector: Mapping[str, str] = field(default_factory=dict)
    has_other_proxy: bool = False
    affinity_seconds: int | None = None
    is_local_inside: bool = False  # Its internalTrafficPolicy is Local.
    is_local_outside: bool = False  # Its externalTrafficPolicy is Local.
    external_ips: tuple[str, ...] = ()
    load_balancer_class: str | None = None
    load_balancer_ip: str = ""  # Kubernetes does not check this text.
    source_ranges: tuple[str, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
    ingress: tuple[str, ...] = ()  # The addresses and host names in its status.
    ingress_mode: str | None = None  # The ipMode, which older API servers drop.
    ingress_vips: tuple[str, ...] = ()  # The addresses in its status that a proxy may translate.
    status_manager: str | None = None  # The field manager that has written those addresses.
    other_controller: str | None = None  # The finalizer or annotation that shows one, in words.
    prefixed_keys: PrefixedKeys = ()
    created: str = ""
    # These annotations make VMs its backends. A value that is too long for Neutron is cut.
    backend_group: str = ""
    backend_tag: str = ""

    @classmethod
    def parse(cls, raw: Json) -> "Service":
        metadata, spec = raw["metadata"], raw["spec"]
        addresses = (address for address in spec.get("clusterIPs") or () if address != "None")
        affinity = (spec.get("sessionAffinityConfig") or {}).get("clientIP") or {}
        seconds = affinity.get("timeoutSeconds") or DEFAULT_AFFINITY_SECONDS
        ingress = ((raw.get("status") or {}).get("loadBalancer") or {}).get("ingress") or ()
        annotations = metadata.get("annotations") or {}
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            created=metadata.get("creationTimestamp") or "",
            type=spec.get("type") or "ClusterIP",
            addresses=tuple(str(ip_address(address)) for address in addresses),
            ports=tuple(map(_parse_port, spec.get("ports") or ())),
            selector=spec.get("selector") or {},
            has_other_proxy=_OTHER_PROXY in (metadata.get("labels") or {}),
            affinity_seconds=seconds if spec.get("sessionAffinity") == "ClientIP" else None,
            is_local_inside=spec.get("internalTrafficPolicy") == "Local",
            is_local_outside=spec.get("externalTrafficPolicy") == "Local",
            external_ips=unicast_addresses(spec.get("externalIPs") or ()),
            load_balancer_class=spec.get("loadBalancerClass"),
            load_balancer_ip=(spec.get("loadBalancerIP") or "").strip(),
            source_ranges=tuple(spec.get("loadBalancerSourceRanges") or ()),
            annotations={
                key: value.strip()
                for key, value in annotations.items()
                if value.strip() and any(word in key.lower() for word in _ANNOTATION_WORDS)
            },
            ingress=tuple(entry.get("ip") or entry.get("hostname") or "" for entry in ingress),
            ingress_mode=next((entry.get("ipMode") for entry in ingress), None),
            ingress_vips=unicast_addresses(
                entry.get("ip") or "" for entry in ingress if entry.get("ipMode") != "Proxy"
            ),
            status_manager=_status_manager(metadata) if ingress else None,
            other_controller=_other_controller(metadata),
            prefixed_keys=find_prefixed_keys(metadata),
            backend_group=annotations.get(BACKEND_GROUP_KEY, "").strip()[: _LONGEST_NAME + 1],
            backend_tag=annotations.get(BACKEND_TAG_KEY, "").strip()[: _LONGEST_NAME + 1],
        )

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return service_path(self.namespace, self.name)

    @property
    def subject(self) -> ObjectReference:
        return ObjectReference("Service", self.name, self.uid, self.namespace)

    @property
    def is_api(self) -> bool:
        """Return True for the API server's Service, which an installer may serve already.

        Kuryr's installers give that Service a load balancer of their own.
        """
        return self.full_name == "default/kubernetes"

    @property
    def has_vms(self) -> bool:
        return bool(self.backend_group or self.backend_tag)

    @property
    def is_headless(self) -> bool:
        return not self.addresses and self.type != "ExternalName"

    @property
    def is_proxied(self) -> bool:
        """Return True if the Service has a cluster IP that is k8s-neutron's to serve."""
        return bool(self.addresses) and self.type != "ExternalName" and not self.has_other_proxy


def _parse_port(raw: Json) -> ServicePort:
    return ServicePort(
        name=raw.get("name") or "",
        protocol=raw.get("protocol") or "TCP",
        number=raw["port"],
        target=raw.get("targetPort") or raw["port"],
        node_port=raw.get("nodePort") or 0,
    )


def _status_manager(metadata: Json) -> str | None:
    for entry in metadata.get("managedFields") or ():
        fields = entry.get("fieldsV1")
        for name in ("f:status", "f:loadBalancer", "f:ingress"):
            fields = fields.get(name) if isinstance(fields, dict) else None
        if fields is not None:
            return str(entry.get("manager") or "")
    return None


def _other_controller(metadata: Json) -> str | None:
    if _CLOUD_PROVIDER_FINALIZER in (metadata.get("finalizers") or ()):
        return f"the finalizer {_CLOUD_PROVIDER_FINALIZER}"
    for key in metadata.get("annotations") or ():
        if key.startswith(_OTHER_CONTROLLERS_ANNOTATIONS):
            return f"the annotation {key}"
    return None


def service_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/services/{name}"


def set_status_addresses(kube: Kube, path: str, uid: str, entries: list[Json]) -> None:
    """Write the addresses into the status of a Service or an Ingress."""
    status = {"loadBalancer": {"ingress": entries or None}}
    try:
        kube.patch(f"{path}/status", {"metadata": {"uid": uid}, "status": status})
    except KubeError as error:
        # The object has gone or changed its type, which the watch will show.
        if error.status not in (404, 409, 422):
            raise


SERVICES_BY_UID = Kind("/api/v1/services", Service.parse, lambda service: service.uid)
