"""The entry point of k8s-neutron-daemon, which connects the pods of one node."""

import argparse

from k8s_neutron.cmd import frame
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.runtime import allocation
from k8s_neutron.runtime.process import Process
from k8s_neutron.vif import helpers

_NAME = "k8s-neutron-daemon"


def main() -> None:
    args = frame.service_parser(_NAME, "Connects this node's pods.").parse_args()
    frame.run(_NAME, lambda: _serve(args))


def _serve(args: argparse.Namespace) -> None:
    config = frame.read_config(args)
    frame.start_service_log(_NAME, config, args)
    options = config.options
    kube_settings, settings = KubeSettings.read(config, is_daemon=True), NodeSettings.read(config)
    allocation.share_one_heap()
    helpers.start()
    # The helper has been forked first, so it holds neither a copy of this code nor a credential.
    from k8s_neutron.cni.daemon import Daemon
    from k8s_neutron.cni.kubelet_credentials import KubeletCredentials
    from k8s_neutron.kube.client import KubeClient
    from k8s_neutron.kube.credentials import Credentials

    kube = KubeClient(Credentials(kube_settings))
    daemon = Daemon(kube, KubeClient(KubeletCredentials(settings.kubelet_kubeconfig)), settings)
    ports = {
        "[cni_health_server] port": options.cni_health_server.port,
        "[prometheus_exporter] cni_exporter_port": options.prometheus_exporter.cni_exporter_port,
    }
    process = Process()
    frame.serve_http(process, config, ports)
    process.run(daemon.start)
