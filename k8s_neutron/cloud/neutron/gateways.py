"""Decides whether the cluster's router becomes the gateway of an existing subnet."""

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.networks import Selection, Subnet


class FreeGatewayError(Exception):
    """A gateway that has no port may be free, or a physical router. Only the operator can tell."""

    def __init__(self, subnet: Subnet) -> None:
        super().__init__(f"no Neutron port has {subnet.gateway}, the gateway of {subnet.cidr}.")

    def advice(self, take: str, leave: str) -> str:
        """Return the message, given the operator's words for the two choices."""
        return (
            f"{self} Write {take} to make the cluster's router that gateway, "
            f"or {leave} if a physical router has the address."
        )


def with_other(
    owned: OwnedResources, router_id: str | None, selection: Selection, free_gateway: str | None
) -> set[str]:
    """Return the ids of the subnets that the router is to join without becoming their gateway.

    free_gateway is take or leave, if the operator has chosen.
    """
    raws = owned.neutron.search("port", network_id=selection.network.id)
    ports = routers.router_ports(owned, raws)
    connected = routers.addresses_of(ports, router_id)
    own_addresses = {address for port in ports if port.is_ours for _, address in port.addresses}
    used_addresses = {fixed_ip["ip_address"] for raw in raws for fixed_ip in raw["fixed_ips"]}
    subnet_ids = set()
    for subnet in selection.subnets:
        if subnet.id in connected or subnet.gateway in own_addresses:
            continue
        if subnet.gateway is None or subnet.gateway in used_addresses:
            subnet_ids.add(subnet.id)
        elif free_gateway == "take" or owned.mark_of(subnet.ownership):
            continue
        elif free_gateway == "leave":
            subnet_ids.add(subnet.id)
        else:
            raise FreeGatewayError(subnet)
    return subnet_ids
