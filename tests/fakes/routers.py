from ipaddress import ip_address

from k8s_neutron.cloud.session import CloudError

INTERFACE = "network:router_interface"
DISTRIBUTED, SNAT = f"{INTERFACE}_distributed", "network:router_centralized_snat"


class FakeRouterInterfaces:
    """That part of FakeNeutron."""

    def add_router_interface(self, router_id, port_id=None, subnet_id=None):
        if port_id:
            port = self._require("port", port_id)
            self.require_pool_addresses(port)
        else:
            subnet = self._require("subnet", subnet_id)
            gateway = {"subnet_id": subnet_id, "ip_address": subnet["gateway_ip"]}
            v6_ports = self._v6_ports(router_id, subnet["network_id"])
            if subnet["ip_version"] == 6 and v6_ports:
                v6_ports[0]["fixed_ips"].append(gateway)
                return
            port = self.add("port", network_id=subnet["network_id"], fixed_ips=[gateway])
        families = [ip_address(fixed["ip_address"]).version for fixed in port["fixed_ips"]]
        has_second_v6 = 6 in families and self._v6_ports(router_id, port["network_id"])
        is_distributed = self.store["router"].get(router_id, {}).get("distributed")
        if port["device_id"] or families.count(4) > 1 or (has_second_v6 and not is_distributed):
            raise CloudError(400, "BadRequest", "cannot attach")
        port.update(device_id=router_id, device_owner=DISTRIBUTED if is_distributed else INTERFACE)
        self.attached.add(port["id"])
        if is_distributed:
            last = [{"subnet_id": port["fixed_ips"][-1]["subnet_id"]}]
            snat = self.add("port", network_id=port["network_id"], fixed_ips=last)
            snat.update(device_owner=SNAT, project_id="")

    def _v6_ports(self, router_id, network_id):
        ports = self.all("port", device_id=router_id, network_id=network_id)
        return [
            port for port in ports if any(":" in fixed["ip_address"] for fixed in port["fixed_ips"])
        ]

    def remove_router_interface(self, router_id, port_id=None, subnet_id=None):
        def is_on_subnet(port):
            return any(fixed["subnet_id"] == subnet_id for fixed in port["fixed_ips"])

        is_whole = port_id is not None
        for port in filter(is_on_subnet, self.all("port", device_id=router_id)):
            port_id = port_id or port["id"]
        if port_id not in self.attached:
            raise CloudError(404, "RouterInterfaceNotFound", "not on the router")
        fixed_ips = self.store["port"][port_id]["fixed_ips"]
        rest = [fixed for fixed in fixed_ips if not is_whole and fixed["subnet_id"] != subnet_id]
        if rest and self.store["subnet"][subnet_id]["ip_version"] == 4:
            raise CloudError(400, "BadRequest", "IP updates are not allowed")
        subnet_id = subnet_id or fixed_ips[0]["subnet_id"]
        for snat in filter(is_on_subnet, self.all("port", device_owner=SNAT)):
            del self.store["port"][snat["id"]]
        if rest:
            self.store["port"][port_id]["fixed_ips"] = rest
        else:
            self.attached.remove(port_id)
            del self.store["port"][port_id]
