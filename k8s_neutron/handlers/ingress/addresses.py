"""Keeps an Ingress's floating IP, and the address in its status."""

from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIpSpec
from k8s_neutron.cloud.octavia.model import LoadBalancer
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.kube.service import set_status_addresses
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason


class IngressAddresses:
    """Gives a public Ingress a floating IP, and shows that or else the VIP in the status."""

    def __init__(self, context: Context, resources: LoadBalancerResources) -> None:
        self._kube = context.kube
        self._topology = context.topology
        self._resources = resources
        self._floating_ips = resources.floating_ips

    def ensure(
        self, ingress: Ingress, load_balancer: LoadBalancer, *, is_public: bool, is_as_asked: bool
    ) -> None:
        """Publish the Ingress's address. is_as_asked says that no outdated route is left."""
        network = self._topology.latest.services
        address = str(load_balancer.vips[0].address)
        if is_public and network.external_error:
            raise Problem(Reason.BAD_SETTING, network.external_error)
        if is_public and network.external_id and family_of(address) == 4:
            is_public_already = ingress.addresses not in ((), (address,))
            if not is_as_asked and not is_public_already:
                return  # A new floating IP must not lead to a route that the Ingress has dropped.
            owner = self._resources.floating_ip_owner(ingress.uid)
            spec = FloatingIpSpec(network.external_id, network.external_subnet_id)
            floating_ip = self._floating_ips.obtain(owner, spec)
            self._floating_ips.attach(owner, floating_ip, str(load_balancer.port_id))
            address = floating_ip.address
        if ingress.addresses != (address,):
            set_status_addresses(self._kube, ingress.path, ingress.uid, [{"ip": address}])

    def detach(self, uid: str) -> None:
        """Close the Ingress to the outside, and keep its floating IP for later."""
        self._floating_ips.detach(self._resources.floating_ip_owner(uid))

    def release(self, uid: str) -> None:
        self._floating_ips.release(self._resources.floating_ip_owner(uid))

    def clear_status(self, ingress: Ingress) -> None:
        """Empty the status, unless the Ingress's new controller has written it already."""
        addresses = {floating_ip.address for floating_ip in self._floating_ips.cached(ingress.uid)}
        for load_balancer in self._resources.load_balancers.cached(ingress.uid):
            addresses.add(str(load_balancer.vips[0].address))
        if addresses.intersection(ingress.addresses):
            set_status_addresses(self._kube, ingress.path, ingress.uid, [])
