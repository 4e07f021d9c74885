"""The parsed form of an EndpointSlice."""

from dataclasses import dataclass

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.informer import Kind, version_number
from k8s_neutron.kube.service import ServicePort
from k8s_neutron.runtime.addresses import unicast_addresses
from k8s_neutron.runtime.sharing import shared

SERVICE_LABEL = "kubernetes.io/service-name"
MANAGER_LABEL, MANAGER = "endpointslice.kubernetes.io/managed-by", "k8s-neutron.io"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One backend of a Service, with its conditions."""

    address: str
    ready: bool = True
    draining: bool = False  # The endpoint is terminating, and still serves.
    names_pod: bool = False
    node: str | None = None
    # The hints, which the EndpointSlice controller derives from the Service's trafficDistribution.
    for_zones: tuple[str, ...] = ()
    for_nodes: tuple[str, ...] = ()
    terminating: bool = False  # Even one that no longer serves may have open connections.


@dataclass(frozen=True, slots=True)
class EndpointSlice:
    """The usable ports and endpoints of one slice. A slice of FQDNs has no endpoints."""

    uid: str
    service: str  # As namespace/name.
    ports: tuple[ServicePort, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()
    name: str = ""
    # Its resourceVersion. With it every write is a change, and so gets into the daemons' reports.
    version: int = 0
    is_of_vms: bool = False  # The controller keeps it, for a Service of VMs.

    @classmethod
    def parse(cls, raw: Json) -> "EndpointSlice":
        metadata = raw["metadata"]
        labels = metadata.get("labels") or {}
        service = labels.get(SERVICE_LABEL, "")
        listed = () if raw["addressType"] == "FQDN" else raw.get("endpoints") or ()
        parsed = (_parse_endpoint(entry) for entry in listed)
        return cls(
            uid=metadata["uid"],
            service=f"{metadata['namespace']}/{service}",
            ports=tuple(
                ServicePort(port.get("name") or "", port.get("protocol") or "TCP", port["port"])
                for port in raw.get("ports") or ()
                if 0 < (port.get("port") or 0) < 65536
            ),
            endpoints=tuple(endpoint for endpoint in parsed if endpoint),
            name=metadata["name"],
            version=version_number(metadata.get("resourceVersion", "")),
            is_of_vms=labels.get(MANAGER_LABEL) == MANAGER,
        )


def _parse_endpoint(raw: Json) -> Endpoint | None:
    # Kubernetes refuses other addresses in new slices only, and one is the metadata service's.
    addresses = unicast_addresses(raw["addresses"][:1])
    if not addresses:
        return None
    conditions, hints = raw.get("conditions") or {}, raw.get("hints") or {}
    return Endpoint(
        address=addresses[0],
        ready=conditions.get("ready") is not False,
        draining=conditions.get("serving") is not False and bool(conditions.get("terminating")),
        names_pod=(raw.get("targetRef") or {}).get("kind") == "Pod",
        node=shared(raw.get("nodeName")),
        for_zones=tuple(zone["name"] for zone in hints.get("forZones") or ()),
        for_nodes=tuple(node["name"] for node in hints.get("forNodes") or ()),
        terminating=bool(conditions.get("terminating")),
    )


ENDPOINT_SLICES_BY_UID = Kind(
    "/apis/discovery.k8s.io/v1/endpointslices", EndpointSlice.parse, lambda found: found.uid
)
