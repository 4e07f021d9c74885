"""The section [pod_vif_nested], and the settings of nodes that are VMs."""

from collections.abc import Sequence
from dataclasses import dataclass

from k8s_neutron.config.sections import Config, Sections, list_option
from k8s_neutron.runtime.outcome import BadSetting

DRIVER_OPTION = "[kubernetes] pod_vif_driver"
WORKERS_OPTION = "[pod_vif_nested] worker_nodes_subnets"
ON_HOST, NESTED = "neutron-vif", "nested-vlan"

OPTIONS: Sections = {
    "pod_vif_nested": [
        list_option(
            "worker_nodes_subnets",
            "Subnets of the nodes that are VMs, by name or id. "
            "Only trunks whose parent port is on one of them are used.",
            deprecated_name="worker_nodes_subnet",
        )
    ],
}


@dataclass(frozen=True)
class NestedSettings:
    """Says which nodes are VMs, and on which subnets their trunks are."""

    is_default: bool = False
    subnets: Sequence[str] = ()

    def applies_to(self, label: str) -> bool:
        """Return True if a Node with this vif-driver label, which may be empty, is a VM."""
        return label == NESTED if label else self.is_default

    @classmethod
    def read(cls, config: Config) -> "NestedSettings":
        return cls(is_nested(config), tuple(config.options.pod_vif_nested.worker_nodes_subnets))


def is_nested(config: Config) -> bool:
    driver: str = config.options.kubernetes.pod_vif_driver.lower()
    if driver not in (ON_HOST, NESTED):
        fix = f"For nodes with a br-int write {ON_HOST}, and for VMs on trunks {NESTED}."
        raise BadSetting(DRIVER_OPTION, f"{driver[:60]} is not supported. {fix}")
    return driver == NESTED
