"""Runs a controller once it has the Lease, for k8s-neutron-controller and k8s-neutron gc."""

import time
from functools import partial

from k8s_neutron.cloud import login
from k8s_neutron.cloud.barbican import Barbican
from k8s_neutron.cloud.limiter import Limiter
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.project import open_neutron
from k8s_neutron.cloud.session import Session
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.config.sections import Config
from k8s_neutron.controller.cloud_wait import CloudWait
from k8s_neutron.controller.leader_election import LeaderElector
from k8s_neutron.controller.project_credentials import project_logins
from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.handlers.offline.supervisor import OfflineSupervisor
from k8s_neutron.kube import lease
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.kube.credentials import Credentials
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.leader_identity import LeaderIdentity
from k8s_neutron.runtime.process import Process

# Unlike the monotonic clock, this clock runs on while the machine is suspended.
_LEASES_CLOCK = partial(time.clock_gettime, time.CLOCK_BOOTTIME)


class LeaderCandidate:
    """A process that competes for the Lease. Building one checks the settings without a request."""

    def __init__(self, config: Config) -> None:
        self._settings, cloud = ControllerSettings.read(config), CloudSettings.read(config)
        self._project = cloud.project
        self.credentials = credentials = Credentials(KubeSettings.read(config))
        self._identity = LeaderIdentity(lease.NAME)
        lease_client = KubeClient(credentials, api="lease", answer_seconds=lease.SECONDS_FOR_ANSWER)
        self.lease = lease.Lease(lease_client, self._identity.name, _LEASES_CLOCK)
        self._kube = KubeClient(credentials, before_write=self.lease.require)
        limiter = Limiter(self._settings.neutron_requests, cloud.timeout)
        metrics.NEUTRON_LIMIT.set_function(lambda: limiter.window.size)
        self._session = Session(login.prepare(cloud), limiter, self.lease.require)

    def open_cloud(self) -> tuple[Neutron, Octavia, Barbican]:
        neutron = open_neutron(self._session, self._project)
        return neutron, Octavia(self._session, neutron.project_name), self._session

    def build(self, is_observer: bool = False) -> ControllerApp:
        neutron, octavia, barbican = self.open_cloud()
        apis = self._kube, neutron, octavia
        logins = project_logins(self._session, lambda: self._kube)
        return ControllerApp(
            *apis, self._settings, barbican=barbican, logins=logins, is_observer=is_observer
        )

    def start(self, process: Process) -> None:
        """Wait for the Lease and the cloud, and start the controller."""
        cloud = CloudWait(process, self._session.open_requests)
        offline = OfflineSupervisor(process, self._kube, self._settings, self.lease, cloud)
        process.spawn("offline", offline.run)
        elector = LeaderElector(process, self.lease, cloud)
        if not elector.win(self.open_cloud, rehearse=partial(self.build, is_observer=True)):
            return
        app = cloud.take(self.build)
        if offline.end():
            process.retry_until_ready(app.catch_up_with_offline_app)
        app.start(process)
        self.lease.end_break()
