"""Carries out a Service's exposure: its floating IP, the opening of its pods, and its status."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from k8s_neutron.cloud.neutron.floating_ip_model import (
    FloatingIp,
    FloatingIpOwner,
    UnavailableError,
)
from k8s_neutron.cloud.neutron.service_security_groups import ServiceSecurityGroups
from k8s_neutron.cloud.octavia.model import LoadBalancer
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.handlers.service.backend_ports import BackendPorts
from k8s_neutron.handlers.service.spec.annotations import KEEP, Annotations
from k8s_neutron.handlers.service.spec.exposure import Exposure, ExposureMode
from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.service import Service, set_status_addresses
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Problem


@dataclass(frozen=True)
class Case:
    service: Service
    annotations: Annotations
    owns_status: bool


class ExternalAccess:
    def __init__(
        self,
        *,
        kube: Kube,
        backends: BackendPorts,
        resources: LoadBalancerResources,
        service_groups: ServiceSecurityGroups,
    ) -> None:
        self._kube = kube
        self._backends = backends
        self._resources = resources
        self._floating_ips = resources.floating_ips
        self._service_groups = service_groups

    def shows_our_address(self, service: Service) -> bool:
        """Return True if the status shows a floating IP that we have put on the Service's VIP."""
        if not service.ingress:
            return False
        attached = self._floating_ips.attached_to(self._resources.floating_ip_owner(service.uid))
        return not set(attached).isdisjoint(service.ingress)

    def prepare(
        self, case: Case, exposure: Exposure, slices: Sequence[EndpointSlice], provider: Provider
    ) -> FloatingIp | None:
        """What must come before the load balancer's change. Returns the address to attach."""
        service, address = case.service, None
        if exposure.way in (
            ExposureMode.NONE,
            ExposureMode.OTHERS,
            ExposureMode.INTERNAL,
            ExposureMode.REFUSED,
        ):
            self.withdraw(case, exposure.way)
            return None
        if exposure.wish:
            try:
                address = self._floating_ips.obtain(self._holder(service.uid, case), exposure.wish)
            except UnavailableError:
                self.withdraw(case, ExposureMode.REFUSED)
                raise
        if provider.is_proxy:
            self._service_groups.release(service.uid)
        elif address or service.ingress:
            opening = self._backends.opening(service, slices)
            self._service_groups.ensure(
                service.uid, service.full_name, opening, self._backends.doomed
            )
        return address

    def expose(
        self, case: Case, address: FloatingIp, load_balancer: LoadBalancer, provider: Provider
    ) -> None:
        self._floating_ips.attach(
            self._holder(case.service.uid, case), address, str(load_balancer.port_id)
        )
        # With VIP, kube-proxy serves the address on its own host, and skips the load balancer.
        self._publish(case, [address.address], "Proxy" if provider.is_proxy else "VIP")

    def expose_inside(self, case: Case, load_balancer: LoadBalancer) -> None:
        vips = {vip.address for vip in load_balancer.vips}
        self._publish(case, [each for each in case.service.addresses if each in vips], "Proxy")

    def withdraw(self, case: Case, way: ExposureMode) -> None:
        uid = case.service.uid
        had_address = any(each.port_id for each in self._floating_ips.cached(uid))
        may_resume = way in (ExposureMode.REFUSED, ExposureMode.OTHERS)
        let_go = self._floating_ips.detach if may_resume else self._floating_ips.release
        try_all(
            [lambda: self._let_go(let_go, uid, case), lambda: self._service_groups.release(uid)]
        )
        if (case.owns_status or had_address) and way not in (
            ExposureMode.INTERNAL,
            ExposureMode.OTHERS,
        ):
            self._publish(case, [], None)

    def release(self, uid: str) -> None:
        """For a Service that has gone."""
        let_go = self._floating_ips.release
        try_all(
            [lambda: self._let_go(let_go, uid, None), lambda: self._service_groups.release(uid)]
        )

    def _let_go(
        self, action: Callable[[FloatingIpOwner], None], uid: str, case: Case | None
    ) -> None:
        try:
            holder = self._holder(uid, case)
        except Problem:
            action(FloatingIpOwner(uid))  # What has our mark can go without Octavia.
            raise
        action(holder)

    def _holder(self, uid: str, case: Case | None) -> FloatingIpOwner:
        holder = self._resources.floating_ip_owner(uid)
        if case is None:
            return holder
        service = case.service
        return replace(
            holder,
            named=[*service.ingress, service.load_balancer_ip],
            keeps_address=case.annotations.keeps_address,
            namespace=service.namespace,
            # A Service that says nothing of keeping would delete what was never to be deleted.
            takes_kept=service.annotations.get(KEEP, "").lower() in ("true", "false"),
        )

    def _publish(self, case: Case, addresses: Sequence[str], mode: str | None) -> None:
        service, name = case.service, case.annotations.host_name
        ingress: list[Json] = [{"ip": each, "ipMode": mode} for each in addresses]
        if addresses and name:
            addresses, ingress = [name], [{"hostname": name}]
        if service.ingress == tuple(addresses) and service.ingress_mode in (None, mode):
            return
        set_status_addresses(self._kube, service.path, service.uid, ingress)
