import itertools
import unittest
from dataclasses import replace
from functools import partial
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap import build
from k8s_neutron.cli.bootstrap.plan import BootstrapFlags
from k8s_neutron.cli.init_controller import stored_bootstrap
from k8s_neutron.cli.uninstall import cluster
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.config import loader
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.kube import init_map
from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.runtime.outcome import Outage, Problem
from tests.fakes.kube import CLUSTER, FakeKube
from tests.unit import samples
from tests.unit.cli.bootstrap.test_bootstrap import FACTS, census, cloud_with_a_way_out
from tests.unit.cli.views import carry_out, snapshot_of
from tests.unit.harness import Harness

PROVIDER = "kubernetes.endpoints_driver_octavia_provider"
ROUTER, OFFERS = "namespace_subnet.pod_router", "neutron_defaults.offered_subnets"
MORE = {"pools": [ip_network("10.245.0.0/16")]}


class StoredBootstrapTest(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        self.kube, self.cloud = FakeKube(), cloud_with_a_way_out()
        self.folder, self.runs, self.turns = samples.folder(self), 0, 0
        self.providers = lambda: ["amphora", "ovn"]

    def load(self, *texts):
        files = [self.folder / f"{number}.conf" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        return loader.load(files)

    def take_turn(self):
        self.turns += 1

    def start_pod(self, own="", await_turn=None, **flags):
        given = BootstrapFlags(**flags)
        create = partial(self.bootstrap, own, given)
        turn = await_turn or self.take_turn
        return stored_bootstrap.ensure(self.kube, self.load(own), given, turn, create)

    def bootstrap(self, own, flags, earlier):
        self.runs += 1
        settings = ControllerSettings.read(self.load(stored_bootstrap.as_ini(earlier), own))
        flags = replace(flags, is_routed=True, is_result_final=True)
        layout = flags, settings.pods, settings.topology, FACTS, settings.services
        return build.ensure(OwnedResources(self.cloud.client, CLUSTER), *layout, self.providers)

    def test_no_flag_gives_each_namespace_a_network(self):
        config = self.load(stored_bootstrap.as_ini(self.start_pod()))
        settings, (pool,) = ControllerSettings.read(config), self.cloud.all("subnetpool")
        self.assertEqual([], list(config.warnings))
        self.assertEqual(["10.244.0.0/16"], pool["prefixes"])
        self.assertEqual((pool["id"],), settings.topology.pools)
        self.assertTrue(settings.topology.per_namespace and settings.services.subnets)

    def test_a_restart_and_an_unrelated_option_need_neither_the_cloud_nor_a_turn(self):
        first = self.start_pod(**MORE)
        self.assertEqual(first, self.start_pod(**MORE))
        self.assertEqual(first, self.start_pod("[controller]\nworkers = 3", **MORE))
        self.assertEqual((1, 1), (self.runs, self.turns))

    def test_a_replica_that_has_waited_takes_the_result_of_the_other(self):
        self.assertEqual(self.start_pod(await_turn=self.start_pod), self.start_pod())
        self.assertEqual(1, self.runs)

    def test_a_new_flag_takes_effect_and_earlier_choices_stay(self):
        edge = self.cloud.add("router", name="edge")
        self.providers = lambda: ["amphora"]
        first = self.start_pod(router="edge")
        self.providers = lambda: ["amphora", "ovn"]
        self.assertEqual(first, self.start_pod(**MORE))
        self.assertEqual((edge["id"], "amphora"), (first[ROUTER], first[PROVIDER]))
        self.assertEqual(["10.244.0.0/15"], self.cloud.all("subnetpool")[0]["prefixes"])

    def test_the_operators_option_replaces_an_earlier_choice(self):
        self.assertEqual("ovn", self.start_pod()[PROVIDER])
        own = "[kubernetes]\nendpoints_driver_octavia_provider = amphora"
        self.assertNotIn(PROVIDER, stored_bootstrap.read(self.kube, self.load(own)))
        self.assertIn(ROUTER, stored_bootstrap.read(self.kube, self.load(own)))
        self.assertEqual("amphora", self.start_pod(own)[PROVIDER])

    def test_an_offer_can_be_withdrawn(self):
        self.assertIn(OFFERS, self.start_pod(offers=["pods"], free_gateway="take"))
        self.assertNotIn(OFFERS, self.start_pod())

    def test_an_outage_stores_no_result_without_services(self):
        def fail():
            raise Outage("OctaviaUnavailable", "Octavia does not answer.")

        self.providers = fail
        self.assertRaises(Outage, self.start_pod)
        self.assertFalse(init_map.is_in_use(self.kube))
        self.providers = lambda: ["ovn"]
        self.assertIn("neutron_defaults.service_subnet", self.start_pod())

    def test_a_lost_config_map_leads_to_the_same_resources(self):
        first, before = self.start_pod(**MORE), census(self.cloud)
        self.kube.delete(f"{CONFIG_MAPS}/{init_map.NAME}")
        self.assertEqual((first, before), (self.start_pod(), census(self.cloud)))

    def test_a_copy_in_another_cluster_does_not_count_as_a_run(self):
        self.start_pod()
        self.kube.add("namespaces", "kube-system")
        self.start_pod()
        self.assertEqual(2, self.runs)

    def test_a_malformed_entry_is_named(self):
        self.start_pod()
        path = f"{CONFIG_MAPS}/{init_map.NAME}"
        good = self.kube.get(path)
        for field, text in itertools.product(init_map.InitState._fields, ("", "[]", "{}", None)):
            entry = f"{field}.v1.json"
            self.kube.put(path, good)
            self.kube.patch(path, {"data": {entry: f'{{"{field}": 1}}' if text is None else text}})
            self.assertRaisesRegex(Problem, f"{entry} .* edit configmap", self.start_pod)

    def test_uninstall_forgets_the_result(self):
        harness = Harness()
        self.kube = harness.kube
        self.start_pod()
        init_map.write_image(self.kube, "old")
        carry_out(list(cluster.plan(snapshot_of(harness))))
        self.assertEqual(("", {}, {}), init_map.read(self.kube))
        self.assertEqual([], list(cluster.plan(snapshot_of(harness))))
