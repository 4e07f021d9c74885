"""The work for an Ingress follows the change, and its size has a bound."""

from unittest import mock

from k8s_neutron.handlers.ingress import tls
from k8s_neutron.kube import endpoint_choice
from tests.ingresses import backend, spec
from tests.unit.handlers.ingress.test_reconciler import A, B, IngressCase
from tests.unit.harness.events import ingress_event
from tests.unit.harness.ingresses import (
    listener_on,
    pool_members,
    put_ingress,
    put_secret,
    route_of,
)
from tests.unit.harness.requests import octavia_writes
from tests.unit.harness.services import LONG, set_endpoints


class GrowthTest(IngressCase):
    def test_each_write_of_an_edit_is_followed_by_a_fixed_number_of_reads(self):
        harness, hosts = self.harness, [f"h{number:02}.x" for number in range(20)]
        self.serve(spec(*((host, "/old", "Prefix", A) for host in hosts)))
        harness.octavia.requests.clear()
        put_ingress(harness, spec(*((host, "/new", "Prefix", A) for host in hosts)))
        harness.run(7 * len(hosts))
        for path, outcome in (("/old", 503), ("/new", "a")):
            self.assertEqual({outcome}, {route_of(harness, host, path) for host in hosts})
        writes = len(octavia_writes(harness))
        self.assertEqual(5 * len(hosts), writes)
        self.assertLessEqual(len(harness.octavia.requests) - writes, 4 * writes)
        self.assertNotIn(("GET", "l7policies"), harness.octavia.requests)

    def test_secrets_are_read_once_a_resync_and_bundled_only_when_they_change(self):
        harness, names, read = self.harness, ["k1", "k2", "k3"], []
        harness.barbican.is_in_catalog = True
        for name in names:
            put_secret(harness, name)
        secured = [{"hosts": [f"{name}.x"], "secretName": name} for name in names]
        self.serve(spec(default=A, tls=secured[:2]))
        harness.kube.before_request = lambda method, path, query: read.append(path)
        bundled = self.enterContext(mock.patch.object(tls, "bundled", wraps=tls.bundled))

        def costs():
            harness.run(LONG)
            secrets = [path.rpartition("/")[2] for path in read if "/default/secrets/" in path]
            found = secrets, bundled.call_count
            read.clear()
            bundled.reset_mock()
            return found

        set_endpoints(harness, "a", ["10.0.0.20"])
        self.assertEqual(([], 0), costs())
        self.assertEqual({"default/a:80": {("10.0.0.20", 8080)}}, pool_members(harness))
        put_ingress(harness, spec(default=A, tls=secured))
        self.assertEqual((["k3"], 1), costs())
        before = listener_on(harness, 443)["default_tls_container_ref"]
        put_secret(harness, "k1")
        harness.resync()
        self.assertEqual((names, 1), costs())
        self.assertNotEqual(before, listener_on(harness, 443)["default_tls_container_ref"])

        harness.barbican.secrets.clear()
        harness.resync()
        self.assertEqual(((names, 3), 3), (costs(), len(harness.barbican.secrets)))

    def test_its_backends_share_the_limit_on_members(self):
        self.enterContext(mock.patch.object(endpoint_choice, "MOST_MEMBERS_IN_ALL", 7))
        for name in "ab":
            set_endpoints(self.harness, name, [f"10.7.0.{number}" for number in range(1, 9)])
        self.serve(spec(("", "/b", "Exact", B), ("", "/c", "Exact", backend("c")), default=A))
        self.assertEqual([1, 3, 3], sorted(map(len, pool_members(self.harness).values())))
        self.assertIn("no more than 10000", ingress_event(self.harness, "TooManyEndpoints"))
