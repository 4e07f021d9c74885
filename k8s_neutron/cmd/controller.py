"""k8s-neutron-controller"""

import argparse
import gc

from k8s_neutron.cloud import login
from k8s_neutron.cloud.limiter import Limiter
from k8s_neutron.cloud.octavia import Octavia
from k8s_neutron.cloud.project import open_neutron
from k8s_neutron.cloud.session import Session
from k8s_neutron.cmd import frame
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.settings import CloudSettings, KubeSettings, PodSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.config.warm import WarmSettings
from k8s_neutron.handlers.controller import Controller
from k8s_neutron.kube.access import Access
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.service import Service

_NAME = "k8s-neutron-controller"
# With Python's 700, each sweep's lists would make the collector walk all that we remember.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    args = frame.service_parser(
        _NAME, "Keeps the cluster's ports, networks and load balancers in OpenStack."
    ).parse_args()
    frame.run(_NAME, lambda: _serve(args))


def _serve(args: argparse.Namespace) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    config = frame.read_config(args)
    frame.start_service_log(_NAME, config, args)
    options = config.options
    pods, cloud = PodSettings.read(config), CloudSettings.read(config)
    layout, for_services = TopologySettings.read(config), ServiceSettings.read(config)
    kube = KubeClient(Access(KubeSettings.read(config)))
    warm, workers = WarmSettings.read(config), options.controller.workers
    limiter = Limiter(options.controller.neutron_requests or max(workers, 4), cloud.timeout)
    metrics.NEUTRON_LIMIT.set_function(lambda: limiter.window.size)
    session = Session(login.prepare(cloud), limiter)

    def start(service: Service) -> None:
        neutron = service.patiently(lambda: open_neutron(session, cloud.project))
        octavia = Octavia(session, neutron.project_name)
        parts = kube, neutron, octavia, pods, layout, for_services, warm
        controller = service.patiently(lambda: Controller(*parts))
        controller.start(service, workers, options.controller.sweep_interval)

    metrics_port = options.prometheus_exporter.controller_exporter_port
    ports = {
        "[health_server] port": options.health_server.port,
        "[prometheus_exporter] controller_exporter_port": metrics_port,
    }
    service = Service()
    frame.serve_http(service, config, ports)
    service.run(start)
