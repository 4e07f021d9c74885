"""Gathers the options of all sections, for the loader and for the sample configuration.

Each section is defined in the module of the settings class that reads it. An option that Kuryr
has too has Kuryr's name and section.
"""

from oslo_config import cfg

from k8s_neutron.config import (
    cloud,
    controller,
    extra_interfaces,
    kubernetes,
    monitoring,
    namespaces,
    nested,
    node,
    pod_annotations,
    pods,
    port_pool,
    services,
    shares,
    topology,
)
from k8s_neutron.config.sections import Sections

OPTIONS: Sections = {
    **cloud.OPTIONS,
    **controller.OPTIONS,
    **extra_interfaces.OPTIONS,
    **kubernetes.OPTIONS,
    **monitoring.OPTIONS,
    **namespaces.OPTIONS,
    **nested.OPTIONS,
    **node.OPTIONS,
    **pod_annotations.OPTIONS,
    **pods.OPTIONS,
    **port_pool.OPTIONS,
    **services.OPTIONS,
    **shares.OPTIONS,
    **topology.OPTIONS,
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Return the options in the form that oslo-config-generator asks for."""
    return list(OPTIONS.items())
