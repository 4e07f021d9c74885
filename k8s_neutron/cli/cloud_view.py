"""Reads the projects' resources for one command. Each kind is listed once, on first use."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address

from k8s_neutron.cloud.barbican import Barbican, Certificates
from k8s_neutron.cloud.mark import INGRESS, Mark, OwnedResources, age
from k8s_neutron.cloud.neutron import drop_logs, qos
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.trunks import Trunks
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.session import CloudError, Json, ProjectUnavailable
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, SECRET
from k8s_neutron.runtime.outcome import Outage, Problem

PORT, NETWORK, SUBNET, ROUTER, SUBNET_POOL = "port", "network", "subnet", "router", "subnetpool"
FLOATING_IP, QOS, DROP_LOG = "floatingip", qos.KIND, drop_logs.KIND
# A resource can use only resources of the kinds after its own.
RESOURCE_KINDS = (
    FLOATING_IP,
    LOAD_BALANCER,
    SECRET,
    PORT,
    QOS,
    GROUP,
    ADDRESS_GROUP,
    NETWORK,
    SUBNET,
    ROUTER,
    SUBNET_POOL,
)
DISABLED = "DISABLED"  # The commands show this status for a resource whose admin state is down.

# A cloud may lack these kinds, or hide them from the project.
_OPTIONAL = (FLOATING_IP, QOS, ADDRESS_GROUP, ROUTER, SUBNET_POOL, DROP_LOG)
_ONLY_IN_CLUSTERS_PROJECT = (QOS, SUBNET_POOL)


@dataclass(frozen=True)
class Resource:
    """An OpenStack resource of any kind, with the body that its API has returned."""

    kind: str  # This is the API's word for the kind.
    id: str
    mark: Mark | None = field(compare=False)  # None unless the resource is this cluster's.
    raw: Json = field(compare=False, repr=False)
    project: str = field(compare=False, default="")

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
            return DISABLED
        return str(self.raw.get("provisioning_status") or self.raw.get("status") or "")

    @property
    def tags(self) -> frozenset[str]:
        return frozenset(self.raw.get("tags") or ())

    @property
    def network_id(self) -> str:
        """The network of a port or a subnet."""
        return str(self.raw["network_id"])

    @property
    def is_of_instance(self) -> bool:
        """True for the port of a VM, or of a pod on a hypervisor."""
        return str(self.raw.get("device_owner")).startswith("compute:")

    @property
    def is_of_neutron(self) -> bool:
        """True for a port that Neutron itself uses, such as a router interface."""
        return str(self.raw.get("device_owner")).startswith("network:")

    @property
    def host(self) -> str:
        return str(self.raw.get("binding:host_id") or "")

    @property
    def addresses(self) -> list[str]:
        """The addresses of a port, floating IP, load balancer or router, with IPv4 first."""
        entries = (*self.raw.get("fixed_ips", ()), *(self.raw.get("additional_vips") or ()))
        entries += tuple(self.external_gateway.get("external_fixed_ips") or ())
        texts = [self.raw.get("floating_ip_address"), self.raw.get("vip_address")]
        texts += [entry.get("ip_address") for entry in entries]
        addresses = [ip_address(text) for text in texts if text]
        addresses.sort(key=lambda address: (address.version, address))
        return [str(address) for address in addresses]

    @property
    def node_addresses(self) -> list[str]:
        """The addresses from which a node sends its own traffic through this port.

        A node's port has two addresses of each family. The higher one is for forwarded traffic.
        """
        return self.addresses[::2]

    @property
    def ranges(self) -> list[str]:
        """The CIDRs of a subnet or a subnet pool."""
        return [self.raw["cidr"]] if self.kind == SUBNET else list(self.raw.get("prefixes", ()))

    @property
    def group_ids(self) -> list[str]:
        """The security groups of a port."""
        return list(self.raw.get("security_groups") or ())

    @property
    def external_gateway(self) -> Json:
        """The external_gateway_info of a router, which is empty if the router has no gateway."""
        return self.raw.get("external_gateway_info") or {}


class CloudView:
    """All projects' resources as one command sees them, with the clients that can change them."""

    def __init__(
        self,
        owned: OwnedResources,
        octavia: Octavia,
        barbican: Barbican | None,
        needs_octavia: bool,
    ) -> None:
        """Unless needs_octavia is set, an Octavia that refuses counts as one without resources."""
        self.owned = owned
        self.neutron = owned.neutron
        self.octavia = octavia
        self.certificates = Certificates(barbican, owned)
        self.trunks = Trunks(owned.neutron, time.monotonic)  # Empty until its first resync.
        self.binder = PortBinder(owned.neutron, self.trunks)
        self.octavia_failure: Problem | None = None  # It is set only after go_on_without_octavia().
        self._needs_octavia = needs_octavia
        self._goes_on_without_octavia = False
        self._listed: dict[str, list[Resource]] = {}
        self._by_id: dict[tuple[str, str], Resource | None] = {}

    def go_on_without_octavia(self) -> None:
        """From now on, find no load balancers if Octavia fails, and keep the failure.

        Only a command that changes nothing may do so, and it must tell of the failure.
        """
        self._goes_on_without_octavia = True

    def all(self, kind: str) -> list[Resource]:
        """Return the projects' resources of this kind, with each project's oldest first."""
        if kind not in self._listed:
            self._listed[kind] = self._list(kind)
            self._by_id |= {(kind, resource.id): resource for resource in self._listed[kind]}
        return self._listed[kind]

    def marked(self, kind: str, *purposes: str) -> list[Resource]:
        """Return the resources with this cluster's mark, for the given purposes or for any."""
        marked = (resource for resource in self.all(kind) if resource.mark)
        return [resource for resource in marked if not purposes or resource.purpose in purposes]

    def get(self, kind: str, resource_id: str | None) -> Resource | None:
        """Return a resource by its id. Neutron may also show one of another project."""
        self.all(kind)
        if not resource_id:
            return None
        if (kind, resource_id) not in self._by_id and kind not in (LOAD_BALANCER, SECRET):
            found = {resource.id: resource for resource in self.search(kind, id=resource_id)}
            self._by_id[kind, resource_id] = found.get(resource_id)
        return self._by_id.get((kind, resource_id))

    def get_many(self, kind: str, resource_ids: Iterable[str]) -> list[Resource]:
        """Return the resources with these ids, without those that cannot be read."""
        resources = (self.get(kind, resource_id) for resource_id in resource_ids)
        return [resource for resource in resources if resource]

    def on_networks(self, kind: str, network_ids: Iterable[str]) -> list[Resource]:
        """Return the ports or the subnets of these networks, whichever project has them."""
        batches = id_batches(set(network_ids))
        return [resource for ids in batches for resource in self.search(kind, network_id=ids)]

    def octavia_in(self, project: str) -> Octavia:
        return self.owned.tenants.octavia_in(project, self.octavia)

    def tenant_name_of(self, resource: Resource) -> str | None:
        """Return the name of the resource's project, if that is a tenant project."""
        tenants = self.owned.tenants
        return tenants[resource.project].name if resource.project in tenants else None

    def search(self, kind: str, project: str = "", /, **filters: object) -> list[Resource]:
        """Ask Neutron, without the cache."""
        try:
            return self._parse(kind, self.owned.neutron_in(project).search(kind, **filters))
        except CloudError as error:
            if kind not in _OPTIONAL or error.status not in (403, 404):
                raise
            return []

    def _list(self, kind: str) -> list[Resource]:
        if kind == SECRET:
            return self._list_secrets()
        resources = self._list_project(kind, "")
        for tenant in self.owned.tenants if kind not in _ONLY_IN_CLUSTERS_PROJECT else ():
            with tenant.listing(f"{kind}s"):
                resources += self._list_project(kind, tenant.id)
        return resources

    def _list_project(self, kind: str, project: str) -> list[Resource]:
        project_id = self.owned.neutron_in(project).project_id
        if kind == LOAD_BALANCER:
            resources = self._list_load_balancers(project, project_id)
        else:
            resources = self.search(kind, project, project_id=project_id)
        return [resource for resource in resources if resource.project == project]

    def _list_load_balancers(self, project: str, project_id: str) -> list[Resource]:
        try:
            raws = self.octavia_in(project).search("loadbalancers", project_id=project_id)
        except ProjectUnavailable:
            raise
        except Problem as problem:
            if self._needs_octavia or isinstance(problem, Outage):
                if not self._goes_on_without_octavia:
                    raise
                self.octavia_failure = problem
            return []
        return self._parse(LOAD_BALANCER, raws)

    def _list_secrets(self) -> list[Resource]:
        self.certificates.resync()
        return [
            Resource(
                SECRET,
                secret.id,
                Mark(self.owned.cluster, INGRESS, owner),
                {},
                self.owned.project_of(owner),
            )
            for owner in self.certificates.owners()
            for secret in self.certificates.cached(owner)
        ]

    def _parse(self, kind: str, raws: Iterable[Json]) -> list[Resource]:
        oldest_first = sorted(raws, key=age)
        return [
            Resource(kind, raw["id"], self.owned.mark_of(raw), raw, self.owned.project_with(raw))
            for raw in oldest_first
        ]
