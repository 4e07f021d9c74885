"""The parsed form of an EndpointSlice."""

from dataclasses import dataclass
from ipaddress import ip_address

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.service import ServicePort

_SERVICE_LABEL = "kubernetes.io/service-name"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One backend of a Service, with its conditions."""

    address: str
    ready: bool = True
    draining: bool = False  # The endpoint is terminating, and still serves.
    names_pod: bool = False


@dataclass(frozen=True, slots=True)
class EndpointSlice:
    """The usable ports and endpoints of one slice. A slice of FQDNs has no endpoints."""

    uid: str
    service: str  # As namespace/name.
    ports: tuple[ServicePort, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()

    @classmethod
    def parse(cls, raw: Json) -> "EndpointSlice":
        metadata = raw["metadata"]
        service = (metadata.get("labels") or {}).get(_SERVICE_LABEL, "")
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
        )


def _parse_endpoint(raw: Json) -> Endpoint | None:
    try:
        address = ip_address(raw["addresses"][0])
    except (ValueError, IndexError):
        return None
    # Kubernetes refuses these in new slices only, and one of them is the metadata service's.
    if address.is_link_local or address.is_loopback or address.is_unspecified:
        return None
    conditions = raw.get("conditions") or {}
    is_draining = conditions.get("serving") is not False and bool(conditions.get("terminating"))
    names_pod = (raw.get("targetRef") or {}).get("kind") == "Pod"
    return Endpoint(str(address), conditions.get("ready") is not False, is_draining, names_pod)


ENDPOINT_SLICES_BY_UID = Kind(
    "/apis/discovery.k8s.io/v1/endpointslices", EndpointSlice.parse, lambda found: found.uid
)
