"""The real controller between a fake Kubernetes and a fake cloud, on virtual time.

The modules of this package hold helper functions by subject. Most take the harness first.
"""

from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.namespaces import NamespaceSettings
from k8s_neutron.config.node_access import NodeAccessSettings
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.shares import ShareSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.handlers.app import ControllerApp
from tests.fakes.barbican import FakeBarbican
from tests.fakes.clock import Clock
from tests.fakes.kube import FakeKube
from tests.fakes.neutron import FakeNeutron
from tests.fakes.octavia import FakeOctavia
from tests.fakes.projects import FakeLogins
from tests.unit.harness import features
from tests.unit.harness.namespaces import choose_subnet
from tests.unit.harness.pod_annotations import OFFERED_FLOATING_IP
from tests.unit.harness.projects import TENANTS
from tests.unit.harness.workers import work_in_turn
from tests.unit.policy.random_cluster import OPERATORS


class Harness:
    """Holds the real ControllerApp, the fakes and the clock. No thread runs: a test calls run().

    Without arguments, the cluster is flat: it has the nodes n1 and n2, and the subnet "pods".
    Each feature is False, True, or a dict of the settings that differ from the usual ones.

    routed: Each namespace gets a dual-stack network, whose IPv4 subnet has room for 5 pods.
    services: The controller serves Services, in a routed cluster. A dict changes ServiceSettings.
    policies: Pods get the operator's security groups. A dict sets operator or address_groups.
    port_pools: Ports and networks are created ahead of time. A dict changes PortPoolSettings.
    ingresses: The cluster has the controller's IngressClass, and the headless Services a, b and c.
    annotations: The operator offers groups, addresses and floating IPs to the namespace default.
    tenants: The operator offers the projects red and blue to every namespace.
    work: The function that stands in for the worker threads.
    start: With False, there is no controller until restart() is called.

    A test may replace the settings, and the next restart() reads them.
    """

    def __init__(
        self,
        *,
        routed=False,
        services=False,
        policies=False,
        port_pools=False,
        ingresses=False,
        annotations=False,
        tenants=False,
        work=work_in_turn,
        start=True,
    ):
        self.kube, self.cloud, self.clock = FakeKube(), FakeNeutron(), Clock()
        self.octavia = FakeOctavia(self.cloud, self.clock)
        self.barbican = FakeBarbican()
        self.logins = FakeLogins(self.cloud, self.cloud, self.octavia, self.barbican)
        self.app = None
        self._work = work

        self.pod_settings = PodSettings(subnets=["pods"])
        self.topology_settings = TopologySettings()
        self.service_settings = ServiceSettings()
        self.pool_settings = PortPoolSettings()
        self.node_access_settings = NodeAccessSettings()
        self.namespace_settings = NamespaceSettings()
        self.share_settings = ShareSettings()
        self.gc_max_percent = 50

        if policies is not False:
            self._prepare_policies(**_changes(policies))
        if ingresses:
            features.add_ingress_class_and_backends(self)
        if routed or services is not False:
            self._prepare_routing()
        if services is not False:
            self._prepare_services(**_changes(services))
        if port_pools is not False:
            self.pool_settings = replace(features.POOL_SETTINGS, **_changes(port_pools))
        if annotations:
            self._prepare_annotations()
        if tenants:
            self.cloud.tenants = dict(TENANTS)
            self.namespace_settings = NamespaceSettings([("*", "red"), ("*", "blue")])

        if start:
            self.restart()
            if services is not False:
                self.run()  # The nodes get their ports, and the load balancers are listed.

    @property
    def settings(self):
        return ControllerSettings(
            self.pod_settings,
            self.topology_settings,
            self.service_settings,
            self.pool_settings,
            self.node_access_settings,
            namespaces=self.namespace_settings,
            shares=self.share_settings,
            gc_max_percent=self.gc_max_percent,
        )

    @property
    def context(self):
        return self.app.context

    @property
    def controllers(self):
        """The controllers by name. One that a test removes from here does no more work."""
        return self.app.manager.controllers

    def restart(self):
        """Replace the controller with a new one, which knows only what the APIs tell it."""
        apis = self.kube, self.cloud.client, self.octavia.client
        self.app = ControllerApp(
            *apis,
            self.settings,
            self.clock,
            barbican=self.barbican,
            logins=self.logins,
            wall_clock=self.clock,
        )

    def work(self):
        """Reconcile the keys that are due, without a look at Kubernetes."""
        self._work(self.app)

    def run(self, seconds=2):
        """Let time pass. In each second, the informers catch up and the workers do what is due."""
        for _ in range(seconds):
            self.clock.now += 1
            for informer in self.context.informers:
                informer.catch_up()
            self.work()

    def resync(self):
        self.app.resync()
        self.run()

    def wait(self, minutes):
        """Let time pass, with a resync in each minute."""
        for _ in range(minutes):
            self.resync()
            self.run(58)

    def _prepare_policies(self, operator=OPERATORS[0], address_groups=True):
        self.cloud.page = 500
        self.operator_groups = features.add_operator_groups(self, operator)
        self.pod_settings = replace(
            self.pod_settings, security_groups=list(operator), address_groups=address_groups
        )

    def _prepare_routing(self):
        self.router, self.subnet_pool, self.subnet_pool_v6 = features.add_router(self.cloud)
        self.topology_settings = features.routed_topology()

    def _prepare_services(self, **changes):
        self.public_network = features.add_public_network(self.cloud)
        self.service_network, self.service_subnets = features.add_service_network(
            self.cloud, self.router
        )
        usual = {"subnets": ["services"], "provider": "ovn", "external_network": "public"}
        self.service_settings = ServiceSettings(**usual | changes)

    def _prepare_annotations(self):
        choose_subnet(self, "default", "pods")
        self.offered_groups = features.add_offered_groups(self)
        self.pod_settings = replace(self.pod_settings, annotations=features.annotation_settings())
        offered = [ip_network(OFFERED_FLOATING_IP)]
        self.service_settings = replace(self.service_settings, offered=offered)


def _changes(feature):
    return {} if feature is True else feature
