"""Real requests, through the HAProxy that Octavia's own driver configures."""

import itertools
import ssl

from tests import certificates
from tests.e2e import lab, policy, web
from tests.e2e.backends import ServiceTest
from tests.e2e.case import thorough
from tests.e2e.service import port
from tests.ingresses import backend, backend_for, spec
from tools.labctl import kube_api, openstack
from tools.labctl.rest import octavia

INGRESSES = f"/apis/networking.k8s.io/v1/namespaces/{lab.NAMESPACE}/ingresses"
ODD = "/a.b+(c)$'\"\\[d]&{e}|^*%41"
HOSTS = ("shop.example", "SHOP.example.:80", "x.shop.example", "x.y.shop.example", "shopxexample")
PATHS = ("/", "/api", "/api/", "/apis", "/api/v1", "/api/v1/", "/API", ODD, ODD.replace(".", "x"))


class IngressTest(ServiceTest):
    def setUp(self):
        super().setUp()
        self.outside = lab.netns("outside")
        self.names = {}
        for pod in (self.a, self.b):
            web.serve(self, pod.netns, pod.name, 8000)
            selector = {"name": pod.name}
            made = self.service(pod.name, [port(80, 8000)], selector=selector, clusterIP="None")
            self.names[made.name] = pod.name
        first, second = self.names
        self.to_a, self.to_b = backend(first), backend(second, "tcp-80")

    def ingress(self, name, wanted):
        """Returns its path and UID."""
        made = lab.create(INGRESSES, {"metadata": {"name": self.unique(name)}, "spec": wanted})
        self.addCleanup(kube_api.call, "DELETE", path := f"{INGRESSES}/{self.unique(name)}")
        return path, made["metadata"]["uid"]

    def address(self, path):
        shown = lab.eventually("its address", lambda: lab.get(path)["status"]["loadBalancer"], 150)
        return shown["ingress"][0]["ip"]

    def outcome(self, *where, **how):
        reply = web.get(self.outside, *where, **how)
        return reply.text if reply.status == 200 else reply.status

    def await_outcome(self, expected, *where, **how):
        lab.eventually(f"{expected} at {where}", lambda: self.outcome(*where, **how) == expected)

    def assert_as_specified(self, address, wanted):
        expected, seen = {}, {}
        for request in itertools.product(HOSTS, PATHS):
            target = backend_for(wanted, *request)
            expected[request] = self.names.get(target["service"]["name"], 503) if target else 503
            seen[request] = self.outcome(address, *request, seconds=20)
        self.assertEqual(expected, seen)

    def test_requests_are_routed_by_host_and_path_and_follow_an_edit(self):
        a, b = self.to_a, self.to_b
        paths = [
            ("shop.example", "/", "Prefix", a),
            ("shop.example", "/api/", "Prefix", b),
            ("shop.example", "/api/v1", "Exact", a),
            ("*.shop.example", "/api", "Prefix", a),
            ("", ODD, "Exact", b),
        ]
        theirs, _ = self.ingress("theirs", spec(default=a, ingressClassName="nginx"))
        secured = [{"hosts": ["safe.example"], "secretName": "any"}]
        path, uid = self.ingress("shop", wanted := spec(*paths, tls=secured))
        self.await_outcome("a", address := self.address(path), "shop.example")
        self.assert_as_specified(address, wanted)
        reply = web.get(self.outside, address, "shop.example", "/api?next=/", seconds=20)
        self.assertEqual(("b", "203.0.113.1"), (reply.text, reply.headers["X-Forwarded-For"]))
        self.assertIn("no Barbican", lab.warning(uid, "TLSUnavailable"))

        paths[2] = ("shop.example", "/apis", "Prefix", b)
        kube_api.call("PATCH", path, {"spec": (wanted := spec(*paths, default=b, tls=secured))})
        self.await_outcome("b", address, "shop.example", "/api/v1")  # The last step.
        self.assert_as_specified(address, wanted)
        self.assertEqual(403, self.outcome(address, "safe.example", seconds=20))
        self.assertEqual({"TLSUnavailable"}, lab.warnings(uid).keys())
        self.assertEqual({}, lab.get(theirs)["status"]["loadBalancer"])
        self.assertEqual(
            [], octavia.find("loadbalancer", name=f"ingress/e2e/{self.unique('theirs')}")
        )

    @thorough
    def test_members_follow_the_pods_and_a_provider_without_l7_says_so(self):
        self.configure("controller", "[ingress]\nprovider = ovn\n")
        path, uid = self.ingress("shop", spec(default=self.to_a))
        self.assertIn("[ingress] provider", lab.warning(uid, "ProviderLacksL7"))
        lab.configure("controller", None)
        self.await_outcome("a", address := self.address(path), "any")
        self._services[0].change(selector={"name": "b"})
        self.await_outcome("b", address, "any")
        self._services[0].delete()
        self.await_outcome(503, address, "any")
        self.assertIn("There is no Service", lab.warning(uid, "BackendMissing"))

    @thorough
    def test_past_a_limit_it_follows_its_endpoints_and_its_exposure(self):
        path, uid = self.ingress("shop", spec(default=self.to_a))
        self.await_outcome("a", address := self.address(path), "any")
        too_long = "", "/" + "x" * 260, "Prefix", self.to_b
        kube_api.call("PATCH", path, {"spec": spec(too_long, default=self.to_a)})
        lab.warning(uid, "IngressTooLarge")
        self._services[0].change(selector={"name": "b"})
        self.await_outcome("b", address, "any")

        misspelt = "octavia.ingress.kubernetes.io/intenal"
        kube_api.call("PATCH", path, {"metadata": {"annotations": {misspelt: "true"}}})
        self.assertIn("Did you mean", lab.warning(uid, "NotExposed"))
        lab.eventually("its VIP in the status", lambda: self.address(path) != address)
        self.assertNotEqual("b", self.outcome(address, "any"))
        kube_api.call("PATCH", path, {"metadata": {"annotations": {misspelt: None}}})
        self.await_outcome("b", address, "any")

    @thorough
    def test_trace_follows_requests_through_the_proxy_to_a_policy(self):
        path, _ = self.ingress("shop", spec(default=self.to_a))
        address, name = self.address(path), f"ingress/{lab.NAMESPACE}/{self.unique('shop')}"
        proxies = policy.rule(policy.block("10.96.0.0/15"))
        for rules, verdict in (([proxies], "passes"), ([], "blocked"), ([proxies], "passes")):
            policy.put(lab.NAMESPACE, "a", policy.spec(policy.pods(name="a"), ingress=rules))

            def agrees(verdict=verdict):
                is_served = self.outcome(address, "any") == "a"
                answer = lab.ask("trace", "203.0.113.1", name)[1]
                seen = is_served, answer["verdict"], answer["differences"]
                return seen == (verdict == "passes", verdict, [])

            lab.eventually(f"requests and trace to say {verdict}", agrees)

    @thorough
    def test_tls_ends_at_the_load_balancer_with_certificates_from_barbican(self):
        self.at_the_end(lambda: lab.restart("controller"))  # Its catalog would keep Barbican.
        self.at_the_end(lambda: lab.restart("octavia-api"))
        (barbican := openstack.with_barbican()).__enter__()
        self.at_the_end(lambda: barbican.__exit__(None, None, None))
        lab.restart("octavia-api")  # Its login has a catalog too.
        self.configure("controller", lab.QUICK_RESYNCS)
        hosts = {"shop.example": self.to_a, "blog.example": self.to_b}
        trusting = {host: self.put_certificate(host) for host in hosts}
        secured = [{"hosts": [host], "secretName": host} for host in hosts]
        paths = ((host, "/", "Prefix", target) for host, target in hosts.items())
        path, uid = self.ingress("shop", spec(*paths, default=self.to_b, tls=secured))
        address = self.address(path)
        for host, name in zip(hosts, "ab", strict=True):
            self.await_outcome(name, address, host, tls=trusting[host])
            reply = web.get(self.outside, address, host, "/x?y", seconds=20)
            self.assertEqual(
                (308, f"https://{host}/x?y"), (reply.status, reply.headers["Location"])
            )
        self.assertEqual("b", self.outcome(address, "plain.example", seconds=20))
        first = stored_for(uid)
        self.assertEqual((2, {}), (len(first), lab.warnings(uid)))

        self.await_outcome("a", address, "shop.example", tls=self.put_certificate("shop.example"))
        lab.eventually("the old certificate to go", lambda: len(stored_for(uid) & first) == 1)
        kube_api.call("DELETE", path)
        lab.eventually("all certificates to go", lambda: not stored_for(uid))

    def put_certificate(self, host):
        """Returns a client's context that trusts no other."""
        certificate, key = certificates.self_signed(host)
        secrets = f"namespaces/{lab.NAMESPACE}/secrets"
        wanted = {"metadata": {"name": host}, "data": certificates.secret_data(certificate, key)}
        if lab.get(f"{secrets}/{host}"):
            kube_api.call("PATCH", f"{secrets}/{host}", wanted)
        else:
            lab.create(secrets, wanted)
            self.at_the_end(lambda: kube_api.call("DELETE", f"{secrets}/{host}"))
        return ssl.create_default_context(cadata=certificate.decode())


def stored_for(uid):
    listed = openstack.sql("select id, name from barbican.secrets where not deleted")
    return {line.split()[0] for line in listed.splitlines() if uid in line}
