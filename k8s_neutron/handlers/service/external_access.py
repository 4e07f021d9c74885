"""Carries out a Service's exposure: its floating IP, its security group and its status."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from k8s_neutron.cloud.neutron.floating_ip_model import (
    FloatingIp,
    FloatingIpOwner,
    UnavailableError,
)
from k8s_neutron.cloud.octavia.model import LoadBalancer
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.handlers.network_policy.service_group_reconciler import ServiceGroupReconciler
from k8s_neutron.handlers.network_policy.source_ranges import ExposedService
from k8s_neutron.handlers.service.backend_ports import BackendPorts
from k8s_neutron.handlers.service.spec.annotations import KEEP
from k8s_neutron.handlers.service.spec.exposure import ExposureMode
from k8s_neutron.handlers.service.spec.service import ServiceSpec
from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.service import Service, set_status_addresses
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_MODES_WITHOUT_FLOATING_IP = (
    ExposureMode.NONE,
    ExposureMode.OTHER_CONTROLLER,
    ExposureMode.INTERNAL,
    ExposureMode.REFUSED,
)


class ExternalAccess:
    """Opens a Service to clients outside the cluster, and closes it again."""

    def __init__(
        self,
        *,
        kube: Kube,
        backends: BackendPorts,
        resources: LoadBalancerResources,
        service_groups: ServiceGroupReconciler,
    ) -> None:
        self._kube = kube
        self._backends = backends
        self._resources = resources
        self._floating_ips = resources.floating_ips
        self._service_groups = service_groups
        self._guard = service_groups.source_range_guard

    def shows_own_floating_ip(self, service: Service) -> bool:
        """Return True if the status shows a floating IP that is attached to the Service's VIP."""
        if not service.ingress:
            return False
        attached = self._floating_ips.attached_to(self._resources.floating_ip_owner(service.uid))
        return not set(attached).isdisjoint(service.ingress)

    def recover(self, desired: ServiceSpec, slices: Sequence[EndpointSlice]) -> None:
        """Tell the guard of source ranges about a Service whose status shows an address."""
        service, ranges = desired.service, desired.exposure.source_ranges
        if ranges and desired.exposure.floating_ip and not desired.provider.is_proxy:
            exposed = self._backends.exposed_service(service, slices, ranges)
            self._guard.recover(service.uid, exposed)

    def prepare(self, desired: ServiceSpec, slices: Sequence[EndpointSlice]) -> FloatingIp | None:
        """Do what must precede any change of the load balancer. Return the floating IP to attach.

        Access that is to end is withdrawn, and pods get the security group before they are members.
        """
        service, exposure = desired.service, desired.exposure
        if exposure.mode in _MODES_WITHOUT_FLOATING_IP:
            self.withdraw(desired, exposure.mode)
            return None
        exposed = None
        if not desired.provider.is_proxy and (exposure.floating_ip or service.ingress):
            exposed = self._backends.exposed_service(service, slices, exposure.source_ranges)
            self._require_source_ranges(desired, exposed)
            if self._guard.must_wait(service.uid):
                return None
        floating_ip = None
        if exposure.floating_ip:
            try:
                owner = self._owner(service.uid, desired)
                floating_ip = self._floating_ips.obtain(owner, exposure.floating_ip)
            except UnavailableError:
                self.withdraw(desired, ExposureMode.REFUSED)
                raise
        if desired.provider.is_proxy:  # Pods see the proxy's address, and not the client's.
            self._service_groups.release(service.uid)
        elif exposed:
            self._ensure_group(desired, exposed)
        return floating_ip

    def expose(
        self, desired: ServiceSpec, floating_ip: FloatingIp, load_balancer: LoadBalancer
    ) -> None:
        """Attach the floating IP to the load balancer, and show it in the status."""
        owner = self._owner(desired.service.uid, desired)
        self._floating_ips.attach(owner, floating_ip, str(load_balancer.port_id))
        # With VIP, pods and kube-proxy translate the address, and so skip the load balancer.
        annotations = desired.annotations
        ip_mode = "Proxy" if annotations.proxy_protocol or annotations.adds_forwarded_for else "VIP"
        self._set_status(desired, [floating_ip.address], ip_mode)

    def expose_internally(self, desired: ServiceSpec, load_balancer: LoadBalancer) -> None:
        """Show in the status those cluster IPs that the load balancer serves."""
        vips = {vip.address for vip in load_balancer.vips}
        served = [address for address in desired.service.addresses if address in vips]
        self._set_status(desired, served, "Proxy")

    def withdraw(self, desired: ServiceSpec, mode: ExposureMode) -> None:
        """Close the Service to the outside. The mode decides on its floating IP and its status."""
        uid = desired.service.uid
        was_attached = self._has_attached_floating_ip(uid)
        may_resume = mode in (ExposureMode.REFUSED, ExposureMode.OTHER_CONTROLLER)
        self._close(uid, desired, may_resume)
        if mode in (ExposureMode.INTERNAL, ExposureMode.OTHER_CONTROLLER):
            return  # The status is to show other addresses.
        if desired.owns_status or was_attached:
            self._set_status(desired, [], None)

    def release(self, uid: str) -> None:
        """Give up the floating IP and the security group of a Service that is gone."""
        self._close(uid, None, may_resume=False)

    def _require_source_ranges(self, desired: ServiceSpec, exposed: ExposedService) -> None:
        """Close the Service and raise, if its backends would admit others than it asks for."""
        if cause := self._guard.open(desired.service.uid, exposed):
            self.withdraw(desired, ExposureMode.REFUSED)
            message = f"The Service's loadBalancerSourceRanges cannot be enforced, since {cause}"
            raise Problem(Reason.NOT_EXPOSED, message)

    def _ensure_group(self, desired: ServiceSpec, exposed: ExposedService) -> None:
        """Apply the security group. If that fails and leaves it too wide, close the Service."""
        service, departing = desired.service, self._backends.ports_of_departing_pods()
        try:
            self._service_groups.ensure(service, exposed, departing)
        except Problem:
            if self._service_groups.admits_more(service.uid, exposed.group):
                self.withdraw(desired, ExposureMode.REFUSED)
            raise

    def _close(self, uid: str, desired: ServiceSpec | None, may_resume: bool) -> None:
        try:
            try_all(
                [
                    partial(self._remove_floating_ip, uid, desired, may_resume),
                    partial(self._service_groups.release, uid),
                ]
            )
        finally:
            # Policies may wait for the closing, and must not wait for Octavia too.
            if not self._has_attached_floating_ip(uid):
                (self._guard.record_closed if may_resume else self._guard.forget)(uid)

    def _has_attached_floating_ip(self, uid: str) -> bool:
        return any(floating_ip.port_id for floating_ip in self._floating_ips.cached(uid))

    def _remove_floating_ip(self, uid: str, desired: ServiceSpec | None, may_resume: bool) -> None:
        try:
            owner = self._owner(uid, desired)
        except Problem:
            # Octavia does not answer, but an address with a mark can be found without it.
            self._detach_or_release(FloatingIpOwner(uid), may_resume)
            raise
        self._detach_or_release(owner, may_resume)

    def _detach_or_release(self, owner: FloatingIpOwner, may_resume: bool) -> None:
        if may_resume:
            self._floating_ips.detach(owner)
        else:
            self._floating_ips.release(owner)

    def _owner(self, uid: str, desired: ServiceSpec | None) -> FloatingIpOwner:
        """Describe the Service as the owner of a floating IP. A deleted Service has no spec."""
        owner = self._resources.floating_ip_owner(uid)
        if desired is None:
            return owner
        service = desired.service
        return replace(
            owner,
            named=[*service.ingress, service.load_balancer_ip],
            keeps_address=desired.annotations.keeps_address,
            namespace=service.namespace,
            # A Service that says nothing of keeping would delete what was never to be deleted.
            takes_kept=service.annotations.get(KEEP, "").lower() in ("true", "false"),
        )

    def _set_status(
        self, desired: ServiceSpec, addresses: Sequence[str], ip_mode: str | None
    ) -> None:
        service, host_name = desired.service, desired.annotations.host_name
        entries: list[Json]
        if addresses and host_name:
            shown = [host_name]
            entries = [{"hostname": host_name}]
        else:
            shown = list(addresses)
            entries = [{"ip": address, "ipMode": ip_mode} for address in addresses]
        if service.ingress == tuple(shown) and service.ingress_mode in (None, ip_mode):
            return
        set_status_addresses(self._kube, service.path, service.uid, entries)
