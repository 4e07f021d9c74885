"""Services of the type LoadBalancer."""

from tests.e2e import lab, traffic
from tests.e2e.backends import BOTH, A, B, LoadBalancerTest
from tests.e2e.case import thorough
from tests.e2e.rolling import steadily
from tests.e2e.service import Service, port
from tools.labctl import kube_api
from tools.labctl.rest import neutron

EXPOSED = {"type": "LoadBalancer", "selector": BOTH}
PREFIX = "loadbalancer.openstack.org/"
INTERNAL = "service.beta.kubernetes.io/openstack-internal-load-balancer"


def floating(address):
    return next(iter(neutron.find("floatingip", floating_ip_address=address)), None)


class ExposureTest(LoadBalancerTest):
    def setUp(self):
        super().setUp()
        self.outside = {"source": lab.netns("outside")}

    def test_a_floating_ip_opens_the_target_ports_and_goes_with_the_type(self):
        groups = self.a.port()["security_groups"]
        ports = [port(80), port(53, protocol="UDP")]
        service = self.service("web", ports, selector=BOTH, ipFamilyPolicy="RequireDualStack")
        self.assert_served_by([A, B], service.ip)
        service.change(type="LoadBalancer", externalTrafficPolicy="Local")
        address = service.external_ip()
        for where in ((address, 80), (address, 53, "UDP")):
            self.assertEqual({"203.0.113.1"}, self.assert_served_by([A, B], *where, **self.outside))
            self.assert_served_by([A, B], *where)
            self.assert_served_by([A, B], *where, source=self.a.netns)
        self.assertTrue(floating(address)["description"].endswith(f"service owner={service.uid}"))
        (added,) = set(self.a.port()["security_groups"]) - set(groups)
        rules = neutron.find("security_group_rule", security_group_id=added)
        self.assertCountEqual(
            [("ingress", "tcp", 7000, 7000), ("ingress", "udp", 7000, 7000)],
            [
                (
                    rule["direction"],
                    rule["protocol"],
                    rule["port_range_min"],
                    rule["port_range_max"],
                )
                for rule in rules
            ],
        )
        self.assertEqual({}, service.warnings())
        self.assertEqual("VIP", service.read()["status"]["loadBalancer"]["ingress"][0]["ipMode"])

        service.change(type="ClusterIP", externalTrafficPolicy=None)
        lab.eventually("the floating IP to go", lambda: not floating(address))
        self.assert_silent(address, **self.outside)
        lab.eventually("the pod to be closed", lambda: self.a.port()["security_groups"] == groups)
        self.assert_served_by([A, B], service.ip)

    @thorough
    def test_another_class_an_internal_one_and_a_kept_address(self):
        theirs = self.service("theirs", loadBalancerClass="example.org/other", **EXPOSED)
        service = self.service("web", annotations={INTERNAL: "true"}, **EXPOSED)
        self.assertEqual(service.ip, service.external_ip())
        self.assert_served_by([A, B], theirs.ip)
        self.assertEqual(([], {}), (theirs.ingress(), theirs.warnings()))
        self.assertEqual([], neutron.find("floatingip"))

        service.change(annotations={INTERNAL: None, f"{PREFIX}keep-floatingip": "true"})
        lab.eventually("a floating IP", lambda: service.ingress() not in ([], [service.ip]))
        kept = floating(service.external_ip())
        self.addCleanup(neutron.call, "DELETE", f"floatingips/{kept['id']}")
        self.assert_served_by([A, B], kept["floating_ip_address"], **self.outside)
        service.delete()
        lab.eventually("the load balancer to go", lambda: not service.load_balancers())
        self.assertIsNone(floating(kept["floating_ip_address"])["port_id"])

    @thorough
    def test_only_an_offered_address_is_taken_and_it_is_given_back(self):
        public = neutron.find("network", name="public")[0]["id"]
        taken = {
            fixed_ip["ip_address"]
            for p in neutron.find("port", network_id=public)
            for fixed_ip in p["fixed_ips"]
        }
        lent, private, missing, *_ = (
            e for n in range(10, 20) if (e := f"203.0.113.{n}") not in taken
        )
        before = [
            self.create("floatingip", floating_network_id=public, floating_ip_address=address)
            for address in (lent, private)
        ]
        self.configure(
            "controller", f"[neutron_defaults]\noffered_floating_ips = {lent}, {missing}\n"
        )
        service = self.service("web", loadBalancerIP=private, **EXPOSED)
        service.warning("AddressUnavailable", "offered_floating_ips")
        service.change(loadBalancerIP=missing)
        service.warning("AddressUnavailable", "openstack floating ip create")
        self.assertEqual([], service.ingress())
        service.change(loadBalancerIP=lent)
        self.assertEqual(lent, service.external_ip())
        self.assert_served_by([A, B], lent, **self.outside)

        second = self.service(
            "second", loadBalancerIP=lent, type="LoadBalancer", selector={"name": "b"}
        )
        second.warning("AddressUnavailable", "in use")
        service.change(loadBalancerIP=None)
        self.assert_served_by([B], lent, **self.outside)
        self.assert_served_by([A, B], service.external_ip(), **self.outside)
        second.delete()
        lab.eventually("the address to be free", lambda: not floating(lent)["port_id"])
        rival = self.service(
            "rival",
            namespace=self.namespace("rival").name,
            type="LoadBalancer",
            loadBalancerIP=lent,
        )
        rival.warning("AddressUnavailable", "belongs to another namespace")
        self.assertIsNone(traffic.ask(lab.netns("outside"), private, 80))
        self.assertEqual(before[1], floating(private))
        self.assertEqual(("", []), (floating(lent)["description"], floating(lent)["tags"]))

    @thorough
    def test_a_service_is_left_to_the_controller_that_writes_its_status(self):
        groups = self.a.port()["security_groups"]
        service = self.service("web", **EXPOSED)
        address = service.external_ip()
        path = f"namespaces/{service.namespace}/services/{service.name}/status"
        status = {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.240"}]}}}
        kube_api.call("PATCH", path, status, fieldManager="another-controller")
        lab.eventually("the address to be detached", lambda: not floating(address)["port_id"])
        lab.eventually("the pod to be closed", lambda: self.a.port()["security_groups"] == groups)
        self.assert_silent(address, **self.outside)
        self.assert_served_by([A, B], service.ip)
        self.assertEqual(["192.0.2.240"], service.ingress())

        typo = self.service("typo", annotations={INTERNAL.replace("d-b", "db"): "true"}, **EXPOSED)
        typo.warning("NotExposed", f"Did you mean {INTERNAL}?")
        self.assertEqual(
            [address],
            [floating_ip["floating_ip_address"] for floating_ip in neutron.find("floatingip")],
        )

    @thorough
    def test_an_address_waits_for_a_service_that_went_unseen_and_counts_if_it_is_kept(self):
        lost = self.service("web", **EXPOSED)
        address = lost.external_ip()
        self.stop("controller")
        lost.delete()
        lab.start("controller")
        lab.eventually("the load balancer to go", lambda: not lost.load_balancers())
        self.assertIsNone(floating(address)["port_id"])
        (row,) = lab.ask("status")[1]["kept_floating_ips"]
        self.assertEqual(f"service/{lost.namespace}/{lost.name}", row["for"])

        keep = f"{PREFIX}keep-floatingip"
        again = Service(lost.name, [80], **EXPOSED)
        self.assertEqual(address, again.external_ip())
        self.assert_served_by([A, B], address, **self.outside)
        with steadily(lambda: traffic.ask(lab.netns("outside"), address, 80, seconds=5)) as heard:
            again.change(annotations={keep: "true"})
            lab.eventually("the new mark", lambda: "purpose=kept" in str(floating(address)))
        self.assertNotIn(None, heard)
        again.delete()

        quotas = f"namespaces/{lost.namespace}/resourcequotas"
        hard = {"services.loadbalancers": "1"}
        lab.create(quotas, {"metadata": {"name": "one"}, "spec": {"hard": hard}})
        self.addCleanup(kube_api.call, "DELETE", f"{quotas}/one")
        other = self.service("other", **EXPOSED)
        other.warning("AddressUnavailable", "ResourceQuota one")
        other.warning("AddressUnavailable", address)
        other.change(annotations={keep: "false"}, loadBalancerIP=address)
        self.assertEqual(address, other.external_ip())
