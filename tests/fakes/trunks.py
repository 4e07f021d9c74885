from k8s_neutron.cloud.session import CloudError

SUBPORT = "trunk:subport"


class FakeTrunks:
    """That part of FakeNeutron."""

    def add_trunk(self, address, network_id, server="a-server"):
        fields = {"device_owner": "compute:nova", "device_id": server, "network_id": network_id}
        parent = self.add("port", fixed_ips=[{"ip_address": address}], **fields)
        return self.add("trunk", port_id=parent["id"])

    def trunk_of(self, port_id):
        trunks = (trunk for trunk in self.all("trunk") if port_id in vlans_of(trunk))
        return next(trunks, None)

    def add_subports(self, trunk, sub_ports):
        (wanted,) = sub_ports
        port, parent = (
            self._require("port", wanted["port_id"]),
            self.store["port"][trunk["port_id"]],
        )
        own, most = (
            self.store["network"][end["network_id"]].get("mtu", 0) for end in (port, parent)
        )
        for kind, applies in (
            ("TrunkPortInUse", self.trunk_of(port["id"])),
            ("PortInUse", port["device_id"]),
            ("SubPortMtuGreaterThanTrunkPortMtu", own > most),
            ("DuplicateSubPort", wanted["segmentation_id"] in vlans_of(trunk).values()),
        ):
            if applies:
                raise CloudError(409, kind, "refused")
        trunk["sub_ports"].append(wanted)
        port.update(device_owner=SUBPORT, status="ACTIVE")

    def remove_subports(self, trunk, sub_ports):
        port_id = sub_ports[0]["port_id"]
        if port_id not in vlans_of(trunk):
            raise CloudError(404, "SubPortNotFound", "not on the trunk")
        trunk["sub_ports"] = [
            subport for subport in trunk["sub_ports"] if subport["port_id"] != port_id
        ]
        self.store["port"][port_id].update(device_owner="", status="DOWN")

    def destroy_port(self, port):
        """As a person would, even if it is a subport."""
        if trunk := self.trunk_of(port["id"]):
            self.remove_subports(trunk, [{"port_id": port["id"]}])
        self.delete("port", port)


def vlans_of(trunk):
    return {subport["port_id"]: subport["segmentation_id"] for subport in trunk["sub_ports"]}
