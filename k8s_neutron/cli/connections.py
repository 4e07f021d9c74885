"""Opens the clients for the cluster and the cloud that a configuration names."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud import login
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.project import open_neutron
from k8s_neutron.cloud.session import Session
from k8s_neutron.cloud.tenant_projects import TenantProjects
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.config.sections import Config
from k8s_neutron.controller.project_credentials import project_logins
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.kube.cluster import cluster_id
from k8s_neutron.kube.credentials import Credentials


class Connections:
    """The clients of one command. Each opens on first use, so an unneeded API may be down."""

    def __init__(
        self,
        config: Config,
        kubeconfig: Path | None = None,
        before_cloud_write: Callable[[], object] = lambda: None,
    ) -> None:
        self.config = config
        self._kubeconfig = kubeconfig
        self._before_cloud_write = before_cloud_write

    @cached_property
    def settings(self) -> ControllerSettings:
        return ControllerSettings.read(self.config)

    @cached_property
    def kube(self) -> KubeClient:
        settings = KubeSettings.read(self.config)
        if self._kubeconfig:
            settings = replace(settings, kubeconfig=str(self._kubeconfig.expanduser()))
        return KubeClient(Credentials(settings))

    @cached_property
    def daemon_kube(self) -> KubeClient:
        return KubeClient(Credentials(KubeSettings.read(self.config, is_daemon=True)))

    @cached_property
    def session(self) -> Session:
        prepared = login.prepare(CloudSettings.read(self.config))
        return Session(prepared, before_write=self._before_cloud_write)

    @cached_property
    def neutron(self) -> Neutron:
        return open_neutron(self.session, CloudSettings.read(self.config).project)

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.kube, lambda: self.cloud(cluster_id(self.kube)), self.settings)

    def cloud(self, cluster: str) -> CloudView:
        """Return a new view of the cloud, in which marks count if they name this cluster id."""
        tenants = TenantProjects(self.neutron, project_logins(self.session, lambda: self.kube))
        owned = OwnedResources(self.neutron, cluster, self.settings.pods.tags, tenants)
        octavia = Octavia(self.session, self.neutron.project_name)
        return CloudView(owned, octavia, self.session, bool(self.settings.services.subnets))
