"""The policies in Octavia, against the specification of Ingress."""

import itertools
import random
import re
import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.handlers.ingress.spec import patterns
from tests.ingresses import backend, backend_for, is_host, spec
from tests.unit.harness import Harness
from tests.unit.harness.ingresses import put_ingress, put_secret, route_of
from tests.unit.harness.requests import octavia_writes

HOSTS = ("", "a.x", "b.x", "*.x", "a.a.x", "*.a.x", "a-x")
PATHS = ("/", "/a", "/a/", "/ab", "/a/b", "/a/b/", "/a.b", "/a+", "/A", "/(a|b)$")
ASKED_HOSTS = (
    "a.x",
    "A.X:80",
    "a.x.",
    "b.x",
    "c.x",
    "x",
    "a.a.x",
    "b.a.x",
    "c.b.a.x",
    "a-x",
    "a.xy",
)
ASKED_PATHS = (*PATHS, "/a/b/c", "/aa", "/axb", "/b", "/a/bc", "/x/a")
REQUESTS = list(itertools.product(ASKED_HOSTS, ASKED_PATHS))


def any_spec(chance):
    def target():
        return backend(chance.choice("abc"), chance.choice((80, "TCP80")))

    kinds = ("Exact", "Prefix", "Prefix", "ImplementationSpecific")
    hosts = chance.sample(HOSTS, chance.choice((1, 2, 4)))
    paths = [
        (chance.choice(hosts), chance.choice(PATHS), chance.choice(kinds), target())
        for _ in range(chance.randrange(9))
    ]
    return spec(*paths, default=target() if chance.random() < 0.5 else None)


def specified(wanted):
    targets = (backend_for(wanted, *request) for request in REQUESTS)
    return [target["service"]["name"] if target else 503 for target in targets]


class RoutingTest(unittest.TestCase):
    def settle(self, harness):
        for _ in range(100):
            before = len(octavia_writes(harness))
            harness.run(6)
            if len(octavia_writes(harness)) == before:
                return
        self.fail("It does not come to rest.")

    def edit(self, harness, old, new):
        strays = []

        def check(method, path):
            for request, *allowed in zip(REQUESTS, *tables, strict=True) if method != "GET" else ():
                if (outcome := route_of(harness, *request)) not in allowed:
                    strays.append((request, outcome, allowed))

        tables, harness.octavia.after_request = [specified(old), specified(new)], check
        put_ingress(harness, new)
        self.settle(harness)
        self.assertEqual([], strays[:3])
        self.assertEqual(tables[1], [route_of(harness, *request) for request in REQUESTS])

    def test_at_each_step_of_an_edit_a_request_goes_where_the_old_or_the_new_spec_says(self):
        for seed in range(40):
            chance, harness = random.Random(seed), Harness(services=True, ingresses=True)
            specs = [any_spec(chance) for _ in range(4)]
            with self.subTest(seed=seed):
                for old, new in itertools.pairwise([specs[0], *specs]):
                    self.edit(harness, old, new)

    def test_no_request_for_a_tls_host_reaches_a_pod_in_the_clear(self):
        for seed in range(60):
            chance, harness = random.Random(seed), Harness(services=True, ingresses=True)
            harness.barbican.is_in_catalog = has_barbican = seed % 2 == 0
            put_secret(harness, "key")
            secured = chance.sample(HOSTS[1:], chance.choice((0, 1, 1, 2, 3)))
            wanted = any_spec(chance) | {"tls": [{"hosts": secured, "secretName": "key"}]}
            put_ingress(harness, wanted)
            self.settle(harness)
            for (host, path), target in zip(REQUESTS, specified(wanted), strict=True):
                plain, note = route_of(harness, host, path), (seed, host, path)
                if any(is_host(pattern, host) for pattern in secured or [""]):
                    name = host.partition(":")[0].lower().removesuffix(".")
                    self.assertIn(plain, (403, has_barbican and f"https://{name}{path}"), note)
                else:
                    self.assertEqual(target, plain, note)
                self.assertEqual(
                    target if has_barbican else None, route_of(harness, host, path, 443)
                )

    @given(st.text(max_size=12), st.text("a.*\\ '#/%", max_size=3), st.booleans())
    def test_any_text_stays_text(self, text, other, is_exact):
        value = patterns.for_path(path := f"/{text}x", is_exact).value
        self.assertRegex(value, r"\A\^([\w/-]|\\\.|\\x[0-9a-f]{2})+(\$|\(/\|\$\))\Z")
        self.assertTrue(value.isascii())
        self.assertTrue(re.search(value, sent := patterns.as_sent(path)))
        is_below = not is_exact and f"/{other}".startswith(f"{sent}/")
        self.assertEqual(is_below or f"/{other}" == sent, bool(re.search(value, f"/{other}")))
