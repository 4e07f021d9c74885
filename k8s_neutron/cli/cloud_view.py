"""The project's resources. Each kind is listed once, when it is first asked for."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address

from k8s_neutron.cloud.barbican import Barbican, Certificates
from k8s_neutron.cloud.mark import INGRESS, Mark, OwnedResources, age
from k8s_neutron.cloud.neutron import qos
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.trunks import Trunks
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, SECRET
from k8s_neutron.runtime.outcome import Outage, Problem

PORT, NETWORK, SUBNET, ROUTER, POOL = "port", "network", "subnet", "router", "subnetpool"
FLOATING, QOS = "floatingip", qos.KIND
# Each may hold on to those after it.
KINDS = (
    FLOATING,
    LOAD_BALANCER,
    SECRET,
    PORT,
    QOS,
    GROUP,
    ADDRESS_GROUP,
    NETWORK,
    SUBNET,
    ROUTER,
    POOL,
)
_OPTIONAL = (
    FLOATING,
    QOS,
    ADDRESS_GROUP,
    ROUTER,
    POOL,
)  # A cloud may lack them, or keep them from us.
_IDS_IN_A_URL = 100


@dataclass(frozen=True)
class Resource:
    kind: str  # As its API calls it.
    id: str
    mark: Mark | None = field(compare=False)  # None unless it is ours.
    raw: Json = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return str(self.raw.get("name") or "")

    @property
    def title(self) -> str:
        return self.name or self.id

    @property
    def purpose(self) -> str | None:
        return self.mark.purpose if self.mark else None

    @property
    def owner(self) -> str:
        return (self.mark and self.mark.owner) or ""

    @property
    def status(self) -> str:
        if self.raw.get("admin_state_up") is False:
            return "DISABLED"
        return str(self.raw.get("provisioning_status") or self.raw.get("status") or "")

    @property
    def is_of_instance(self) -> bool:
        """The port of a VM, or of a pod on a hypervisor."""
        return str(self.raw.get("device_owner")).startswith("compute:")

    @property
    def host(self) -> str:
        return str(self.raw.get("binding:host_id") or "")

    @property
    def addresses(self) -> list[str]:
        """IPv4 first, and the lower first."""
        raw = self.raw
        listed = (*raw.get("fixed_ips", ()), *(raw.get("additional_vips") or ()))
        texts = raw.get("floating_ip_address"), raw.get("vip_address")
        found = map(ip_address, filter(None, (*texts, *(e.get("ip_address") for e in listed))))
        return [str(each) for each in sorted(found, key=lambda each: (each.version, each))]

    @property
    def ranges(self) -> list[str]:
        return [self.raw["cidr"]] if self.kind == SUBNET else list(self.raw.get("prefixes", ()))

    @property
    def group_ids(self) -> list[str]:
        return list(self.raw.get("security_groups") or ())


class CloudView:
    def __init__(
        self,
        owned: OwnedResources,
        octavia: Octavia,
        barbican: Barbican | None,
        needs_octavia: bool,
    ) -> None:
        self.owned = owned
        self.neutron = owned.neutron
        self.octavia = octavia
        self.certificates = Certificates(barbican, owned.cluster)
        self.trunks = Trunks(owned.neutron, time.monotonic)  # Empty until they are refreshed.
        self.binder = PortBinder(owned.neutron, self.trunks)
        self._needs_octavia = needs_octavia
        self._listed: dict[str, list[Resource]] = {}
        self._known: dict[tuple[str, str], Resource | None] = {}

    def all(self, kind: str) -> list[Resource]:
        """Oldest first."""
        if kind not in self._listed:
            self._listed[kind] = self._secrets() if kind == SECRET else self._list(kind)
            self._known |= {(kind, each.id): each for each in self._listed[kind]}
        return self._listed[kind]

    def ours(self, kind: str, *purposes: str) -> list[Resource]:
        marked = (each for each in self.all(kind) if each.mark)
        return [each for each in marked if not purposes or each.purpose in purposes]

    def get(self, kind: str, resource_id: str | None) -> Resource | None:
        """Of whichever project, as far as we may see."""
        self.all(kind)
        if resource_id and (kind, resource_id) not in self._known:
            is_neutrons = kind not in (LOAD_BALANCER, SECRET)
            found = self.search(kind, id=resource_id) if is_neutrons else []
            self._known[kind, resource_id] = next((e for e in found if e.id == resource_id), None)
        return self._known.get((kind, resource_id or ""))

    def on_networks(self, kind: str, network_ids: Iterable[str]) -> list[Resource]:
        """Ports or subnets, of whichever project."""
        ids, found = sorted(set(network_ids)), []
        for first in range(0, len(ids), _IDS_IN_A_URL):
            found += self.search(kind, network_id=ids[first : first + _IDS_IN_A_URL])
        return found

    def search(self, kind: str, /, **filters: object) -> list[Resource]:
        try:
            return self._parse(kind, self.neutron.search(kind, **filters))
        except CloudError as error:
            if kind not in _OPTIONAL or error.status not in (403, 404):
                raise
            return []

    def _list(self, kind: str) -> list[Resource]:
        project = self.neutron.project_id
        found = (
            self._balancers() if kind == LOAD_BALANCER else self.search(kind, project_id=project)
        )
        return [each for each in found if each.raw["project_id"] == project]

    def _balancers(self) -> list[Resource]:
        try:
            raws = self.octavia.search("loadbalancers", project_id=self.neutron.project_id)
        except Problem as problem:
            if self._needs_octavia or isinstance(problem, Outage):
                raise
            return []
        return self._parse(LOAD_BALANCER, raws)

    def _secrets(self) -> list[Resource]:
        self.certificates.resync()
        return [
            Resource(SECRET, each.id, Mark(self.owned.cluster, INGRESS, owner), {})
            for owner in self.certificates.owners()
            for each in self.certificates.cached(owner)
        ]

    def _parse(self, kind: str, raws: Iterable[Json]) -> list[Resource]:
        return [Resource(kind, e["id"], self.owned.mark_of(e), e) for e in sorted(raws, key=age)]
