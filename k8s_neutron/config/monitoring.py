"""The options that say where the processes serve their health checks and metrics."""

from oslo_config import cfg

from k8s_neutron.config.sections import Sections


def _port_option(name: str, default: int, serves: str) -> cfg.Opt:
    return cfg.PortOpt(name, default=default, help=f"TCP port of {serves}. 0 turns it off.")


OPTIONS: Sections = {
    "DEFAULT": [
        cfg.StrOpt("http_address", help="Address for health checks and metrics. By default all.")
    ],
    "health_server": [_port_option("port", 8082, "the controller's /alive and /ready")],
    "cni_health_server": [_port_option("port", 8090, "the daemon's /alive and /ready")],
    "prometheus_exporter": [
        _port_option("controller_exporter_port", 9654, "the controller's /metrics"),
        _port_option("cni_exporter_port", 9655, "the daemon's /metrics"),
    ],
}
