"""Puts the handlers together. This module has the only list of them."""

import logging
import time
from collections.abc import Callable
from functools import partial

from k8s_neutron.cloud.barbican import Barbican
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.cloud.tenant_projects import ProjectLogins, TenantProjects
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller import queues
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.project import Project
from k8s_neutron.controller.quota_metrics import QuotaMetrics
from k8s_neutron.handlers import (
    drop_log,
    grant,
    ingress,
    namespace,
    network_policy,
    node,
    node_access,
    peer_group,
    pod,
    port_pool,
    port_report,
    revision_tag,
    service,
    service_table,
    tenant_project,
    vm_service,
)
from k8s_neutron.handlers.ingress import unserved as unserved_ingresses
from k8s_neutron.handlers.pod import annotations as pod_annotations
from k8s_neutron.handlers.service import unserved as unserved_services
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.cluster import cluster_id
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.periodic_task import start_timer
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)


class ControllerApp:
    """All handlers of a controller. Building it lists everything once, and starts no thread.

    A refused list raises, since a protection may rest on what the list would show.
    """

    def __init__(
        self,
        kube: Kube,
        neutron: Neutron,
        octavia: Octavia,
        settings: ControllerSettings,
        clock: Callable[[], float] = time.monotonic,
        *,
        barbican: Barbican | None = None,
        logins: ProjectLogins | None = None,
        is_observer: bool = False,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        """With is_observer, the app only reads, as k8s-neutron gc needs, and is never started."""
        self._is_observer = is_observer
        tenants = TenantProjects(neutron, logins)
        owned = OwnedResources(neutron, cluster_id(kube), settings.pods.tags, tenants)
        self.manager = manager = Manager(clock)
        self.context = context = Context(
            manager,
            kube,
            Project(owned, octavia, barbican, clock),
            settings,
            clock=clock,
            wall_clock=wall_clock,
            is_observer=is_observer,
            pod_keys=pod_annotations.real_keys(),
        )

        self.quota_metrics = QuotaMetrics(neutron, octavia if settings.services.subnets else None)
        self.policies = policies = network_policy.setup(manager, context)
        self._port_pools = port_pools = port_pool.setup(manager, context, policies)
        pod.setup(manager, context, policies, port_pools)
        namespace.setup(manager, context, policies, port_pools, port_pools.allocator.shrink_by_half)
        peer_group.setup(manager, context, policies, port_pools.drain_group)
        grant.setup(manager, context, port_pools.request_resize)
        node.setup(manager, context, policies)
        node_access.setup(manager, context)
        drop_log.setup(manager, context, policies)
        port_report.setup(manager, context)
        revision_tag.setup(manager, context)
        service_table.setup(manager, context)
        manager.add_controller(queues.SHARE, context.shares, workers=2)
        tenant_project.setup(manager, context, policies)
        vm_service.setup(manager, context, policies)
        services = None
        if settings.services.subnets:
            services = service.setup(manager, context, policies)
            ingress.setup(manager, context, services)
        else:
            unserved_services.setup(manager, context)
            unserved_ingresses.setup(manager, context)

        self._list_cluster()
        self._resync_project()
        # Warm ports that pods run on become those pods' ports, before the policies look at them.
        port_pools.recover()
        if services:
            policies.recover(services.provider.is_proxy, services.with_load_balancer())
        else:
            policies.recover(is_behind_proxy=False, services=())
        if not is_observer:
            context.shares.start()

    def start(self, process: Process) -> None:
        """Start the threads: the Events' sender, the watches, the workers and the resync timer."""
        context = self.context
        metrics.HELD_ORPHANS.set_function(lambda: context.gc.held_count)
        metrics.WARM_PORTS.set_function(self._port_pools.count_free_ports)
        process.on_stop(context.events.close)
        process.spawn("events", context.events.deliver, awaited=True)
        for number, informer in enumerate(context.informers):
            process.spawn(f"watch-{number}", partial(informer.run, process.stopping))
            process.ready_while(partial(getattr, informer, "last_error"))
        self.manager.start(process)
        start_timer(
            process,
            "resync",
            lambda: context.settings.seconds_between_resyncs(context.pods.size),
            self.resync,
        )
        quotas = self.quota_metrics
        start_timer(process, "read of the quotas", quotas.seconds_to_next_read, quotas.read)

    def catch_up_with_offline_app(self) -> None:
        """List again what the OfflineApp may have written since this app was built.

        Otherwise a pod that has just got a port would seem to need one.
        """
        self.context.node_maps.load()
        self.context.pods.load()

    def resync(self) -> None:
        """List the cloud afresh, and have every object and resource checked against it."""
        context = self.context
        context.gc.require_same_cluster()
        context.pool_membership.schedule_checks()
        try_all([context.topology.refresh, self._resync_project, context.gc.store_halt])

    def unneeded_resources(self) -> tuple[list[CloudResource], Problem | None]:
        """Return what a leader would delete, with the failure that may have hidden some of it.

        The cluster is listed last, so it has every object for which a resource was found.
        """
        failure = None
        try:
            try_all(controller.resync for controller in self.manager.controllers.values())
        except Problem as problem:
            failure = problem
        self._list_cluster()
        return self.context.gc.unneeded_resources(), failure

    def _list_cluster(self) -> None:
        for informer in self.context.informers:
            informer.load()

    def _resync_project(self) -> None:
        """List the project's ports for all caches, and then queue every controller's resync."""
        context = self.context
        try:
            ports = context.project.resync(context.hosts.refresh)
            if context.topology.latest.router_id:
                context.project.egress_routers.resync()
                context.egress_gateways.resync()
        except Problem:
            # Edited security groups are repaired even while the ports cannot be listed.
            self.manager.request_resync(only=queues.POLICY)
            raise
        if self._is_observer:
            context.key.read()
            return
        try:
            context.key.synchronise()
            self._repair_router(ports)
        finally:
            context.gc.review()
            self.manager.request_resync()

    def _repair_router(self, ports: list[Json]) -> None:
        project, topology = self.context.project, self.context.topology.latest
        try:
            project.router_repair.undo_edits(ports, topology, project.networks.subnets())
        except CloudError as refusal:
            LOG.warning("A change to a router interface could not be undone: %s", refusal)
