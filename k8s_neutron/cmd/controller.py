"""The entry point of k8s-neutron-controller."""

import argparse

from k8s_neutron.cli.leader_candidate import LeaderCandidate
from k8s_neutron.cmd import frame
from k8s_neutron.runtime import allocation
from k8s_neutron.runtime.process import Process

_NAME = "k8s-neutron-controller"


def main() -> None:
    args = frame.service_parser(
        _NAME, "Keeps the cluster's ports, networks and load balancers in OpenStack."
    ).parse_args()
    frame.run(_NAME, lambda: _serve(args))


def _serve(args: argparse.Namespace) -> None:
    allocation.tune_for_large_caches()
    config = frame.read_config(args)
    frame.start_service_log(_NAME, config, args)
    candidate, options = LeaderCandidate(config), config.options
    metrics_port = options.prometheus_exporter.controller_exporter_port
    ports = {
        "[health_server] port": options.health_server.port,
        "[prometheus_exporter] controller_exporter_port": metrics_port,
    }
    process = Process()
    frame.serve_http(process, config, ports)
    process.run(candidate.start)
