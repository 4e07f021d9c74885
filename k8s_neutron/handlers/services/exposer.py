"""Carries out a Service's exposure: its floating IP, the opening of its pods, and its status."""

from collections.abc import Sequence

from k8s_neutron.cloud.balancers.inventory import Balancers
from k8s_neutron.cloud.balancers.model import Balancer, Plan
from k8s_neutron.cloud.floating_ips import FloatingIps
from k8s_neutron.cloud.openings import Opening, Openings
from k8s_neutron.cloud.ports import OwnedPorts
from k8s_neutron.handlers.services.exposure_plan import Exposure
from k8s_neutron.handlers.services.member_plan import candidates, family_of
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.endpoints import Slice
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.each import try_all


class Exposer:
    def __init__(
        self,
        *,
        kube: Kube,
        pods: Cache[Pod],
        ports: OwnedPorts,
        balancers: Balancers,
        floating_ips: FloatingIps,
        openings: Openings,
    ) -> None:
        self._kube = kube
        self._pods = pods
        self._ports = ports
        self._balancers = balancers
        self._floating_ips = floating_ips
        self._openings = openings

    def prepare(self, service: Service, slices: Sequence[Slice], plan: Plan) -> None:
        """Opens the pods, whether ready or not, so that they are open for as long as they serve."""
        if plan.provider.is_proxy:
            self._openings.release(service.uid)
            return
        targets = {
            (port.protocol, member)
            for port in service.ports[: len(plan.ports)]
            for member, _ in candidates(port, slices)
            if family_of(member.address) == 4
        }
        owners = self._ports_in(service.namespace)
        ours = [(protocol, member) for protocol, member in targets if member.address in owners]
        opening = Opening(
            frozenset((protocol, member.port) for protocol, member in ours),
            frozenset(owners[member.address] for _, member in ours),
        )
        self._openings.ensure(service.uid, service.full_name, opening, self._doomed_ports())

    def expose(self, service: Service, exposure: Exposure, balancer: Balancer, plan: Plan) -> None:
        if not (exposure.floating or exposure.is_internal):
            return
        addresses = [
            each for each in service.addresses if any(v.address == each for v in plan.vips)
        ]
        if exposure.floating:
            port_id = str(balancer.port_id)
            addresses = [self._floating_ips.ensure(service.uid, exposure.floating, port_id)]
        # With VIP, kube-proxy serves the address on its own host, and skips the load balancer.
        mode = "VIP" if exposure.floating and not plan.provider.is_proxy else "Proxy"
        ingress: list[Json] = [{"ip": each, "ipMode": mode} for each in addresses]
        self._publish(
            service, [{"hostname": exposure.host_name}] if exposure.host_name else ingress
        )

    def withdraw(self, service: Service, exposure: Exposure) -> None:
        self.release(service.uid, for_now=exposure.keeps_address)
        ours = {each.address for each in self._floating_ips.remembered(service.uid)}
        if (
            exposure.owns_status or ours.intersection(service.ingress)
        ) and not exposure.is_internal:
            self._publish(service, [])

    def release(self, uid: str, *, for_now: bool = False) -> None:
        """For now, the Service keeps its address for later."""
        try_all(
            [
                lambda: self._floating_ips.release(uid, self._vip_ports(uid), for_now=for_now),
                lambda: self._openings.release(uid),
            ]
        )

    def has_address(self, uid: str) -> bool:
        return self._floating_ips.may_exist(uid)

    def _vip_ports(self, uid: str) -> list[str]:
        """A lent address has no mark, and is found by its port."""
        if self._floating_ips.is_absent(uid):
            return []
        ports = [each.port_id for each in self._balancers.remembered(uid)]
        ports += [each.port_id for each in self._floating_ips.remembered(uid) if not each.mark]
        return [each for each in ports if each]

    def _ports_in(self, namespace: str) -> dict[str, str]:
        """By address. Anyone can write a slice with the pods of another namespace."""
        pods = self._pods.snapshot().items()
        return {
            address: port.id
            for identity, pod in pods
            if pod.namespace == namespace
            for port in self._ports.remembered(identity)
            for _, address in port.addresses
        }

    def _doomed_ports(self) -> set[str]:
        owners = ((identity, self._pods.get(identity)) for identity in self._ports.owners())
        doomed = (identity for identity, pod in owners if pod is None or pod.terminating)
        return {port.id for identity in doomed for port in self._ports.remembered(identity)}

    def _publish(self, service: Service, ingress: list[Json]) -> None:
        if service.ingress == tuple(each.get("ip") or each["hostname"] for each in ingress):
            return
        status = {"loadBalancer": {"ingress": ingress or None}}
        try:
            self._kube.patch(
                f"{service.path}/status", {"metadata": {"uid": service.uid}, "status": status}
            )
        except KubeError as error:
            # It has gone or changed its type, and the watch will tell.
            if error.status not in (404, 409, 422):
                raise
