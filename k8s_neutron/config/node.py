"""The sections and settings of the daemon on a node."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from oslo_config import cfg

from k8s_neutron.config.extra_interfaces import OvsOffer
from k8s_neutron.config.nested import is_nested
from k8s_neutron.config.sections import Config, Sections
from k8s_neutron.runtime.outcome import BadSetting

DEFAULT_OVSDB = "unix:/run/openvswitch/db.sock"

OPTIONS: Sections = {
    "binding": [
        cfg.StrOpt(
            "link_iface",
            help="On a node that is a VM: the interface of its trunk. "
            "If there is none of that name, the one with the MAC of the trunk's parent port.",
        )
    ],
    "cni_daemon": [
        cfg.IntOpt(
            "vif_annotation_timeout",
            default=60,
            min=1,
            max=3600,
            help="Seconds that ADD waits for a pod's port to exist and carry packets.",
        )
    ],
    "os_vif_ovs": [
        cfg.StrOpt("ovsdb_connection", default=DEFAULT_OVSDB, help="The unix socket of OVSDB.")
    ],
}


@dataclass(frozen=True)
class NodeSettings:
    """The settings of the daemon and of the ovs plugin."""

    name: str
    add_timeout: float
    ovsdb: str
    # A configured TCP address is not used, since any process on the node could connect to it.
    ignored_ovsdb: str | None
    is_nested: bool
    trunk_device: str | None
    ovs_offer: OvsOffer
    kubelet_kubeconfig: str | None = None
    state: Path = Path("/var/lib/k8s-neutron")

    @classmethod
    def read(cls, config: Config) -> "NodeSettings":
        ovsdb = config.options.os_vif_ovs.ovsdb_connection
        ovsdb = f"unix:{ovsdb}" if ovsdb.startswith("/") else ovsdb
        is_local = ovsdb.startswith("unix:")
        if not is_local and not ovsdb.startswith(("tcp:", "ssl:")):
            message = f"{ovsdb[:60]!r} is no socket. Write one, as in: {DEFAULT_OVSDB}"
            raise BadSetting("[os_vif_ovs] ovsdb_connection", message)
        kubelet_kubeconfig = config.options.kubernetes.kubelet_kubeconfig or None
        if kubelet_kubeconfig and not kubelet_kubeconfig.startswith("/"):
            message = "write an absolute path, as in: /etc/kubernetes/kubelet.conf"
            raise BadSetting("[kubernetes] kubelet_kubeconfig", message)
        return cls(
            name=config.options.kubernetes.node_name
            or os.environ.get("KUBERNETES_NODE_NAME")
            or socket.gethostname().lower(),
            add_timeout=config.options.cni_daemon.vif_annotation_timeout,
            ovsdb=ovsdb if is_local else DEFAULT_OVSDB,
            ignored_ovsdb=None if is_local else ovsdb,
            is_nested=is_nested(config),
            trunk_device=config.options.binding.link_iface,
            ovs_offer=OvsOffer.read(config),
            kubelet_kubeconfig=kubelet_kubeconfig,
        )
