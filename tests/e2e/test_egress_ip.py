"""Each namespace's own outgoing address, as the host outside sees it."""

from tests.e2e import extras, lab, traffic
from tests.e2e.case import LabTest, thorough, with_octavia
from tests.e2e.pod import LABEL, PROBED, SERVE
from tools.labctl import kube_api, layout
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

EGRESS_IP = "k8s-neutron.io/egress-ip"
OUTSIDE, OUTSIDE_V6 = (address.partition("/")[0] for address in layout.OUTSIDE_ADDRESSES)
OFFERED = "203.0.113.249"  # It lies beyond the external subnet's allocation pool.
PORT = 7100


def ask_for(namespace, value):
    change = {"metadata": {"annotations": {EGRESS_IP: value}}}
    kube_api.call("PATCH", f"namespaces/{namespace.name}", change)


def shown(namespace, key=f"{EGRESS_IP}-address"):
    return lab.get(f"namespaces/{namespace.name}")["metadata"].get("annotations", {}).get(key)


def await_address(namespace):
    return lab.eventually(f"the outgoing address of {namespace.name}", lambda: shown(namespace))


def shared_address():
    return lab.addresses(
        {"fixed_ips": lab.router()["external_gateway_info"]["external_fixed_ips"]}
    )[0]


def seen_outside(netns, protocol="TCP"):
    answer = traffic.ask(netns, OUTSIDE, PORT, protocol)
    return answer and answer.client


class EgressIpTest(LabTest):
    def setUp(self):
        super().setUp()
        self.outside = lab.netns("outside")
        self.addCleanup(traffic.Responder(self.outside, "outside", [PORT]).close)

    def await_source(self, pod, address, never=None):
        """Until the outside sees this address. With None, until nothing arrives."""
        netns = pod.netns

        def is_seen():
            seen = [seen_outside(netns, protocol) for protocol in ("TCP", "UDP")]
            self.assertFalse(never and never in seen)
            return seen == [address] * 2

        lab.eventually(f"{pod.name} to leave from {address}", is_seen)

    def await_answer(self, source, address, port, client):
        for protocol in ("TCP", "UDP"):
            answer = lab.eventually(
                f"an answer from {address}",
                lambda protocol=protocol: traffic.ask(source, address, port, protocol),
            )
            self.assertEqual(client, answer.client)

    def test_each_namespace_leaves_from_its_own_address_on_any_node(self):
        shop, blog = self.namespace("shop"), self.namespace("blog")
        ask_for(shop, "auto")
        first = f"nc {OUTSIDE} {PORT} >/first; {SERVE}"
        a = self.pod("a", "n1", namespace=shop.name, script=first, container=PROBED)
        b = self.pod("b", "n2", namespace=shop.name)
        running = self.pod("running", "n2", namespace=blog.name)
        own = await_address(shop)
        self.assertEqual(["outside", str(PORT), own], a.ready().run("cat", "/first").split())
        self.await_source(b.ready(), own, never=shared_address())
        self.await_source(running.ready(), shared_address())
        cidrs = {subnet["cidr"] for subnet in shop.subnets()}
        self.assertEqual(cidrs, set(shown(shop, "k8s-neutron.io/own-subnets").split(",")))

        ask_for(blog, "auto")
        self.assertEqual(3, len({own, await_address(blog), shared_address()}))
        self.await_source(running, shown(blog))
        self.assert_tcp(b.netns, self.outside, OUTSIDE, own)
        self.assert_tcp(b.netns, self.outside, OUTSIDE_V6, b.ips[1])
        for source, target in ((a, b), (a, running), (running, a)):
            for sender, address in zip(source.ips, target.ips, strict=True):
                self.assert_tcp(source.netns, target.netns, address, sender)

        ask_for(blog, None)
        self.await_source(running, shared_address())
        blog.delete()
        shop.delete()

    @thorough
    @with_octavia
    def test_services_floating_ips_vms_and_nodes_go_on_working(self):
        offer = "[pod_annotations]\nfloating_ip_namespaces = *\nfloating_security_groups = vms\n"
        self.configure("controller", offer)
        shop, labels = self.namespace("shop"), {LABEL: "", "app": "web"}
        floating = {"k8s-neutron.io/floating-ip": "auto"}
        web = self.pod("web", "n2", namespace=shop.name, labels=labels, annotations=floating)
        client = self.pod("client", "n1", namespace=shop.name)
        # To Neutron, a pod on the offered subnet is the same as a VM there.
        neighbour = self.pod("neighbour", "n1", namespace="default")
        ports = [
            {"name": name.lower(), "port": 80, "targetPort": 7000, "protocol": name}
            for name in ("TCP", "UDP")
        ]
        service = self.service(
            "web", ports, namespace=shop.name, type="LoadBalancer", selector={"app": "web"}
        )
        self.addCleanup(traffic.Responder(web.ready().netns, "web", [7000]).close)
        of_pod = web.read()["metadata"]["annotations"]["k8s-neutron.io/floating-ip-address"]
        self.await_answer(self.outside, service.external_ip(), 80, OUTSIDE)

        def assert_all_work():
            self.await_answer(self.outside, service.external_ip(), 80, OUTSIDE)
            self.await_answer(self.outside, of_pod, 7000, OUTSIDE)
            for pod in (client.ready(), neighbour.ready()):
                self.await_answer(pod.netns, service.ip, 80, pod.ip)
            self.assert_tcp(web.netns, neighbour.netns, neighbour.ip, web.ip)
            self.assert_tcp(lab.netns("n1"), web.netns, web.ip, lab.node_addresses("n1")[0][0])
            name = "kubernetes.default.svc.cluster.local"
            self.assertIn("10.96.0.1\n", client.run("nslookup", "-type=a", name, "10.96.0.10"))

        ask_for(shop, "atuo")
        self.await_source(web, None)
        assert_all_work()
        ask_for(shop, "auto")
        own = await_address(shop)
        for pod in (web, client):
            self.await_source(pod, own, never=shared_address())
        assert_all_work()
        self.await_answer(client.netns, of_pod, 7000, own)
        with traffic.socket_in(client.netns) as to_api_server:
            to_api_server.connect(("10.96.0.1", 443))
        hops = lab.ask("trace", f"pod/{shop.name}/{web.name}", f"{OUTSIDE}:{PORT}")[1]["hops"]
        self.assertIn(own, str(hops))
        self.assertEqual([shop.name], [row["name"] for row in lab.ask("show", own)[1]["objects"]])
        ask_for(shop, None)
        self.await_source(web, of_pod)
        assert_all_work()

    @thorough
    def test_namespaces_share_an_offered_address_and_others_are_refused(self):
        gateway = {
            "network_id": lab.router()["external_gateway_info"]["network_id"],
            "external_fixed_ips": [{"ip_address": OFFERED}],
        }
        self.create("router", name=self.unique("partners"), external_gateway_info=gateway)
        shop, blog, other = (self.namespace(name) for name in ("shop", "blog", "other"))
        offers = f"*:auto, {shop.name}:{OFFERED}, {blog.name}:{OFFERED}"
        self.configure("controller", f"[namespaces]\negress_ips = {offers}\n")
        ask_for(shop, "auto")
        a, b, c = (self.pod("a", "n2", namespace=each.name) for each in (shop, blog, other))
        self.await_source(a.ready(), await_address(shop))
        b.ready(), c.ready()

        for namespace in (shop, blog, other):
            ask_for(namespace, OFFERED)
        self.await_source(a, OFFERED, never=shared_address())
        self.await_source(b, OFFERED)
        self.assertIn("not on offer", other.warning("NotOffered"))
        self.await_source(c, None, never=OFFERED)
        self.assertIn("not on offer", self.pod("new", namespace=other.name).warning("NotOffered"))
        former = f"k8s-neutron-egress-{shop.name}"
        lab.eventually("the former router to go", lambda: not neutron.find("router", name=former))
        shop.delete()
        self.await_source(b, OFFERED)

    @thorough
    def test_the_address_survives_restarts_and_drift_and_a_removal_leaves_no_route(self):
        self.configure("controller", lab.QUICK_RESYNCS)
        shop = self.namespace("shop")
        extras.define(self, "second", extras.on_neutron(network="pod-net"), shop.name)
        networks = {"k8s.v1.cni.cncf.io/networks": "second"}
        pod = self.pod("two", "n2", namespace=shop.name, annotations=networks).ready()

        def routing():
            listings = "ip -4 rule; ip -4 route show table all; nft list tables"
            done = lab.attempt("n2", "nsenter", f"--net={netns}", "sh", "-ec", listings)
            self.assertEqual(0, done.returncode, done.stderr)
            return sorted(done.stdout.splitlines())

        netns = pod.netns
        usual = routing()
        ask_for(shop, "auto")
        own = await_address(shop)
        self.await_source(pod, own)
        for name in ("controller", "daemon-n2"):
            self.restart(name, "kill")
        self.await_source(pod, own, never=shared_address())
        self.await_source(self.pod("moved", "n1", namespace=shop.name).ready(), own)

        (router,) = neutron.find("router", name=f"k8s-neutron-egress-{shop.name}")
        (port,) = neutron.find("port", device_id=router["id"], name="k8s-neutron-egress")
        path = f"routers/{router['id']}"
        neutron.call("PUT", f"{path}/remove_router_interface", {"port_id": port["id"]})
        neutron.call("PUT", path, {"router": {"admin_state_up": False}})
        lab.eventually("the repair", lambda: neutron.call("GET", path)["router"]["admin_state_up"])
        self.await_source(pod, own, never=shared_address())

        self.stop("daemon-n2")
        kubectl("annotate", "namespace", shop.name, f"{EGRESS_IP}-")
        lab.eventually("the router to go", lambda: not neutron.find("router", id=router["id"]))
        lab.start("daemon-n2")
        self.await_source(pod, shared_address())
        self.assertEqual(usual, routing())
