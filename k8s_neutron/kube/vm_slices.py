"""Writes the EndpointSlices of a Service of VMs. docs/formats.md defines them."""

from typing import NamedTuple

from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.endpoints import (
    MANAGER,
    MANAGER_LABEL,
    SERVICE_LABEL,
    Endpoint,
    EndpointSlice,
)
from k8s_neutron.kube.service import Service, ServicePort
from k8s_neutron.runtime.addresses import family_of


class VmSlice(NamedTuple):
    """A slice as it is to be. It has an endpoint, and all are of one IP family."""

    name: str
    ports: tuple[ServicePort, ...]
    endpoints: tuple[Endpoint, ...]

    def matches(self, present: EndpointSlice) -> bool:
        return self == (present.name, present.ports, present.endpoints)


def slice_name(service: Service, family: int) -> str:
    """Return a name with part of the UID, so that no other Service's slice has it."""
    return f"{service.name}-vms-{service.uid[:8]}-ipv{family}"


def create(kube: Kube, service: Service, wanted: VmSlice) -> None:
    owner = {"apiVersion": "v1", "kind": "Service", "name": service.name, "uid": service.uid}
    metadata = {
        "name": wanted.name,
        "namespace": service.namespace,
        "labels": {SERVICE_LABEL: service.name, MANAGER_LABEL: MANAGER},
        "ownerReferences": [{**owner, "controller": True}],
    }
    address_type = f"IPv{family_of(wanted.endpoints[0].address)}"
    body = {"metadata": metadata, "addressType": address_type, **_contents(wanted)}
    kube.create(_collection(service.namespace), body)


def update(kube: Kube, present: EndpointSlice, wanted: VmSlice) -> None:
    kube.patch(_path(present), {"metadata": {"uid": present.uid}, **_contents(wanted)})


def delete_if_exists(kube: Kube, present: EndpointSlice) -> None:
    try:
        kube.delete(_path(present))
    except KubeError as error:
        if error.status != 404:
            raise


def _contents(wanted: VmSlice) -> Json:
    return {
        "ports": [
            {"name": port.name, "protocol": port.protocol, "port": port.number}
            for port in wanted.ports
        ],
        "endpoints": [
            {"addresses": [endpoint.address], "conditions": {"ready": endpoint.ready}}
            for endpoint in wanted.endpoints
        ],
    }


def _path(present: EndpointSlice) -> str:
    return f"{_collection(present.service.partition('/')[0])}/{present.name}"


def _collection(namespace: str) -> str:
    return f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
