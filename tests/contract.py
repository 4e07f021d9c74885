"""What the product takes for granted of Neutron and Octavia.

The unit tests run it against both fake clouds, and the end-to-end tests against the real one.
"""

import uuid

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.revision_tags import tag_for
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.model import (
    Balancing,
    Children,
    ListenerSpec,
    LoadBalancerSpec,
    Member,
    Vip,
)
from k8s_neutron.cloud.session import CloudError

NOBODY = "00000000-0000-4000-8000-000000000000"


class CloudContract:
    """A test gives it neutron, octavia and eventually(look)."""

    def make(self, kind, /, **fields):
        made = self.neutron.create(kind, **fields)
        self.addCleanup(self.neutron.delete_if_exists, kind, made["id"])
        return made

    def subnet(self, cidr):
        network = self.make("network", name="contract")["id"]
        fields = {"network_id": network, "cidr": cidr, "ip_version": 4, "enable_dhcp": False}
        return self.neutron.create("subnet", **fields)

    def assert_refused(self, status, kind, call, /, *args, **fields):
        with self.assertRaises(CloudError) as raised:
            call(*args, **fields)
        self.assertEqual(status, raised.exception.status)
        self.assertIn(kind, raised.exception.kind)

    def test_ports_and_their_addresses(self):
        neutron, subnet = self.neutron, self.subnet("192.168.77.0/29")
        on = {"network_id": subnet["network_id"]}
        fixed = {"fixed_ips": [{"ip_address": "192.168.77.5"}], "mac_address": "fa:16:3e:77:00:01"}
        port = self.make("port", description="a mark", **on, **fixed)
        self.assertEqual(
            [{"subnet_id": subnet["id"], "ip_address": "192.168.77.5"}], port["fixed_ips"]
        )
        self.assertEqual(("DOWN", True), (port["status"], port["admin_state_up"]))
        self.assertEqual(
            ["a mark"], [found["description"] for found in neutron.search("port", **on)]
        )

        create = neutron.create
        self.assert_refused(
            409, "MacAddressInUse", create, "port", **on, mac_address=port["mac_address"]
        )
        self.assert_refused(409, "IpAddress", create, "port", **on, fixed_ips=fixed["fixed_ips"])
        self.assert_refused(
            400, "InvalidIp", create, "port", **on, fixed_ips=[{"ip_address": "192.0.2.1"}]
        )
        self.assert_refused(409, "InUse", neutron.delete_if_exists, "network", on["network_id"])

        moved = neutron.update("port", port["id"], fixed_ips=[{"ip_address": "192.168.77.6"}])
        self.assertEqual(["192.168.77.6"], [entry["ip_address"] for entry in moved["fixed_ips"]])
        others = [self.make("port", **on) for _ in range(4)]
        self.assert_refused(409, "IpAddressGenerationFailure", create, "port", **on)
        self.assertEqual(1 + len(others), len(neutron.search("port", **on)))

        neutron.delete_if_exists("port", port["id"])
        self.assert_refused(404, "PortNotFound", neutron.get, "port", port["id"])
        again = self.make(
            "port", **on, fixed_ips=moved["fixed_ips"], mac_address=port["mac_address"]
        )
        self.assertNotEqual(port["id"], again["id"])

    def test_groups_rules_and_address_groups(self):
        neutron, on = self.neutron, {"network_id": self.subnet("192.168.78.0/24")["network_id"]}
        peers = self.make("address_group", name="contract", addresses=["192.0.2.1/32"])["id"]
        group = self.make("security_group", name="contract")
        self.assertEqual(
            {Rule("egress", 4), Rule("egress", 6)}, SecurityGroup.parse(group).rules.keys()
        )
        rule = Rule("ingress", 4, "tcp", 80, 81, address_group=peers)
        fields = {"security_group_id": group["id"], **rule.fields}
        rule_id = neutron.create("security_group_rule", **fields)["id"]
        self.assertEqual(
            rule_id, SecurityGroup.parse(neutron.get("security_group", group["id"])).rules[rule]
        )
        self.assert_refused(409, "RuleExists", neutron.create, "security_group_rule", **fields)
        self.assert_refused(409, "InUse", neutron.delete_if_exists, "address_group", peers)

        act = neutron.act, "address_group", peers
        self.assert_refused(400, "AlreadyExist", *act, "add_addresses", addresses=["192.0.2.1/32"])
        self.assert_refused(404, "NotFound", *act, "remove_addresses", addresses=["192.0.2.2/32"])
        self.assert_refused(
            404, "SecurityGroupNotFound", neutron.create, "port", **on, security_groups=[NOBODY]
        )
        port = self.make("port", **on, security_groups=[group["id"]])
        self.assertEqual([group["id"]], neutron.update("port", port["id"])["security_groups"])
        self.assert_refused(409, "InUse", neutron.delete_if_exists, "security_group", group["id"])

    def test_that_edits_raise_revisions(self):
        neutron, on = self.neutron, {"network_id": self.subnet("192.168.83.0/24")["network_id"]}
        group = self.make("security_group", name="contract")["id"]
        port = self.make("port", **on)["id"]

        def assert_shows(kind, resource_id, edit, /, *args, **fields):
            brief = {"id": [resource_id, NOBODY], "fields": ["id", "revision_number"]}
            (before,) = neutron.search(kind, **brief)
            answer = edit(*args, **fields)
            (after,) = neutron.search(kind, **brief)
            self.assertGreater(after["revision_number"], before["revision_number"])
            return answer

        assert_shows("port", port, neutron.update, "port", port, security_groups=[group])
        assert_shows("port", port, neutron.update, "port", port, description="another mark")
        kind, fields = "security_group_rule", Rule("ingress", 4, "tcp", 80, 80).fields
        of_group = "security_group", group
        rule = assert_shows(*of_group, neutron.create, kind, security_group_id=group, **fields)
        assert_shows(*of_group, neutron.delete_if_exists, kind, rule["id"])
        peers = self.make("address_group", name="contract", addresses=["192.0.2.1/32"])["id"]
        of_peers = "address_group", peers
        for action in ("remove_addresses", "add_addresses"):
            assert_shows(*of_peers, neutron.act, *of_peers, action, addresses=["192.0.2.1/32"])

    def test_that_lists_leave_out_a_tag(self):
        neutron, on = self.neutron, {"network_id": self.subnet("192.168.86.0/24")["network_id"]}
        port = self.make("port", **on)["id"]
        untagged = {"id": port, "not-tags": "contract"}
        self.assertEqual(1, len(neutron.search("port", **untagged)))
        neutron.set_tags("port", port, ["contract"])
        self.assertEqual([], neutron.search("port", **untagged))

    def test_that_revision_tags_show_what_has_changed(self):
        neutron, subnet = self.neutron, self.subnet("192.168.84.0/24")
        port = self.make("port", network_id=subnet["network_id"])["id"]
        ids = {"port": port, "subnet": subnet["id"], "network": subnet["network_id"]}
        for kind, resource_id in ids.items():

            def matches(kind=kind, resource_id=resource_id, **filters):
                return bool(neutron.search(kind, id=resource_id, **filters))

            neutron.set_tags(kind, resource_id, ["other"])
            for name in ("first", "second"):
                neutron.tag_with_revision(kind, neutron.get(kind, resource_id))
                raw = neutron.get(kind, resource_id)
                revision = raw["revision_number"]
                tag, later = tag_for(revision), list(range(revision + 1, revision + 121))
                self.assertCountEqual(["other", tag], raw["tags"])
                self.assertFalse(matches(**{"not-tags-any": f"{tag_for(0)},{tag}"}))
                self.assertTrue(matches(**{"not-tags-any": tag_for(0)}))
                self.assertFalse(matches(tags=tag, revision_number=later))
                neutron.update(kind, resource_id, name=name)
                self.assertTrue(matches(tags=tag, revision_number=later))

    def test_that_the_quotas_count_what_a_list_has(self):
        neutron, subnet = self.neutron, self.subnet("192.168.85.0/24")
        self.make("port", network_id=subnet["network_id"])
        for kind in ("port", "subnet", "network"):
            listed = neutron.search(kind, project_id=neutron.project_id)
            self.assertEqual(len(listed), neutron.count(kind))

    def test_router_interfaces(self):
        neutron, subnet = self.neutron, self.subnet("192.168.79.0/24")
        router = self.make("router", name="contract")["id"]
        gateway = [{"subnet_id": subnet["id"], "ip_address": subnet["gateway_ip"]}]
        port = self.make(
            "port", network_id=subnet["network_id"], fixed_ips=gateway, description="kept"
        )
        act = neutron.act, "router", router
        self.assert_refused(
            404, "RouterInterfaceNotFound", *act, "remove_router_interface", port_id=port["id"]
        )
        neutron.act("router", router, "add_router_interface", port_id=port["id"])
        (found,) = neutron.search("port", device_id=router)
        self.assertEqual(
            ("network:router_interface", "kept"), (found["device_owner"], found["description"])
        )
        self.assert_refused(409, "InUse", neutron.delete_if_exists, "port", port["id"])
        neutron.act("router", router, "remove_router_interface", port_id=port["id"])
        self.assertEqual([], neutron.search("port", id=port["id"]))

    def test_trunks(self):
        neutron, on = self.neutron, {"network_id": self.subnet("192.168.81.0/24")["network_id"]}
        parent, first, second = (self.make("port", **on)["id"] for _ in range(3))
        owned = self.make("port", **on, device_id="a-device")["id"]
        act = neutron.act, "trunk", self.make("trunk", port_id=parent)["id"]

        def subport(port_id, vlan):
            return [{"port_id": port_id, "segmentation_type": "vlan", "segmentation_id": vlan}]

        answer = neutron.act(*act[1:], "add_subports", sub_ports=subport(first, 7))
        self.assertEqual((act[2], subport(first, 7)), (answer["id"], answer["sub_ports"]))
        for kind, port_id, vlan in (
            ("TrunkPortInUse", first, 8),
            ("DuplicateSubPort", second, 7),
            ("PortInUse", owned, 9),
        ):
            self.assert_refused(409, kind, *act, "add_subports", sub_ports=subport(port_id, vlan))
        self.assert_refused(409, "PortInUseAsSubPort", neutron.delete_if_exists, "port", first)
        removal = {"sub_ports": [{"port_id": first}]}
        self.assertEqual([], neutron.act(*act[1:], "remove_subports", **removal)["sub_ports"])
        self.assert_refused(404, "SubPortNotFound", *act, "remove_subports", **removal)

    def test_that_qos_policies_in_use_stay(self):
        neutron, on = self.neutron, {"network_id": self.subnet("192.168.82.0/24")["network_id"]}
        policy = self.make("qos/policy", name="contract")["id"]
        part = neutron.create_child, "qos/policy", policy, "bandwidth_limit_rule"
        neutron.create_child(*part[1:], direction="egress", max_kbps=9)
        self.assert_refused(409, "Conflict", *part, direction="egress", max_kbps=8)
        self.make("port", **on, qos_policy_id=policy)
        self.assert_refused(409, "InUse", neutron.delete_if_exists, "qos/policy", policy)

    def test_a_load_balancer(self):
        subnet, owner = self.subnet("192.168.80.0/24"), str(uuid.uuid4())
        load_balancers = LoadBalancerCache(
            OwnedResources(self.neutron, "contract"), self.octavia, "service", "an option"
        )
        members = frozenset({Member("192.168.80.20", 8080)})
        port = ListenerSpec("TCP", 80, Balancing("TCP", "SOURCE_IP_PORT"), members)
        vips = (Vip(subnet["id"], "192.168.80.9"),)
        spec = LoadBalancerSpec(
            "contract", providers.OVN, subnet["network_id"], vips, (port,), {4: subnet["id"]}
        )

        def at_rest_with(is_done):
            (load_balancer,) = load_balancers.fetch(owner)
            parts = client.read_children(load_balancer, Children())
            is_at_rest = not load_balancer.is_pending and not parts.is_pending
            return (
                is_at_rest and is_done(parts.pools[0].members) and (load_balancer, parts.pools[0])
            )

        made = load_balancers.create(owner, spec)
        client = load_balancers.client_for(made)
        self.assertEqual(("PENDING_CREATE", vips), (made.status, made.vips))
        self.assertEqual(f"ovn-lb-vip-{made.id}", self.neutron.get("port", made.port_id)["name"])
        _, pool = self.eventually(lambda: at_rest_with(lambda found: found.keys() == members))
        (state,) = pool.members.values()
        path = f"pools/{pool.id}/members/{state.id}"
        self.octavia.send("PUT", path, {"member": {"admin_state_up": False}})
        self.eventually(
            lambda: at_rest_with(lambda found: all(member.is_edited for member in found.values()))
        )
        self.assert_refused(
            404, "", self.octavia.send, "DELETE", f"pools/{pool.id}/members/{NOBODY}"
        )

        other = {"address": "192.168.80.21", "protocol_port": 8080, "subnet_id": subnet["id"]}
        self.octavia.send("PUT", f"pools/{pool.id}/members", {"members": [other]})
        self.assertIn(other["address"], client.read_children(made, Children()).addresses)
        self.eventually(lambda: at_rest_with(lambda found: len(found) == 1))

        client.delete(made)
        self.eventually(lambda: not load_balancers.fetch(owner))
        self.assertIsNone(self.octavia.load_balancer(made.id))
        self.assertEqual([], self.neutron.search("port", id=made.port_id))
