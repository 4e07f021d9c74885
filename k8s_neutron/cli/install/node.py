"""k8s-neutron install node: the daemon's token, its unit and the CNI files.

The kubelet's kubeconfig tells the API server's address and the Node's name, and may fetch the
token. So nothing has to be copied to a node.
"""

import argparse
import logging
from pathlib import Path

from k8s_neutron.cli import install_cni
from k8s_neutron.cli.install import config_file
from k8s_neutron.cli.install.config_file import Options
from k8s_neutron.cli.install.host import CONTROLLER, DAEMON, Host
from k8s_neutron.cli.install.tokens import Token
from k8s_neutron.cli.install.units import Unit, own_command
from k8s_neutron.cni.install import CONFIG_NAME, EXECUTABLE
from k8s_neutron.cni.kubelet_credentials import KubeletCredentials
from k8s_neutron.cni.runtime_config import find_directories
from k8s_neutron.config.nested import DRIVER_OPTION, NESTED
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.kube.client import Kube, KubeClient, KubeError
from k8s_neutron.runtime import shipped
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.vif.privileged import forwarding

LOG = logging.getLogger(__name__)

_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_NODE_USER = "system:node:"


def install(host: Host, args: argparse.Namespace, trial: Path) -> str:
    """Check all that can be checked, then install. Return what to tell the operator."""
    unit, token = Unit(host, DAEMON), Token(host, DAEMON)
    unit.require_startable()
    settings = NodeSettings.read(host.config())
    _require_tools(host, settings, args.nested)
    if args.nested and not settings.is_nested and Unit(host, CONTROLLER).path.exists():
        message = f"this host's controller would take {DRIVER_OPTION} = {NESTED} as its default."
        raise BadSetting("--nested", f"{message} Label the compute nodes, then set that option.")
    directories = find_directories(args.bin_dir, args.conf_dir)
    named = args.kubelet_kubeconfig and str(args.kubelet_kubeconfig.absolute())
    credentials = KubeletCredentials(named or settings.kubelet_kubeconfig)
    as_kubelet = KubeClient(credentials)
    options = {**_name_option(as_kubelet, settings, credentials)}
    if named:
        options["kubernetes", "kubelet_kubeconfig"] = named
    if args.nested:
        options["kubernetes", "pod_vif_driver"] = NESTED

    if token.is_wanted and (secret := _fetch(token, as_kubelet)):
        token.install(*secret, credentials.endpoint().server, trial)
    else:
        token.require_rights()
    config_file.set_options(host, options)
    unit.write()
    unit.start()
    # The CNI files come last, since the runtime takes them to mean that the node can take pods.
    if host.is_dry_run:
        files = directories.place_for(EXECUTABLE), directories.conf_dir / CONFIG_NAME
        LOG.info("Would run install-cni, for %s and %s", *files)
    else:
        install_cni.run(args)
    return f"The daemon runs. To check this node, run:\n  {own_command()} doctor"


def _require_tools(host: Host, settings: NodeSettings, is_nested: bool) -> None:
    if not forwarding.find_nft():
        raise Problem("NoNft", "The daemon needs the program nft. Install the package nftables.")
    socket = Path(settings.ovsdb.removeprefix("unix:"))
    if not (is_nested or settings.is_nested or socket.exists()):
        raise Problem(
            "OvsUnavailable",
            f"This node has no {socket}. If the node is a VM, add --nested. Otherwise start Open "
            f"vSwitch, or set [os_vif_ovs] ovsdb_connection in {host.config_file}.",
        )


def _name_option(kube: Kube, settings: NodeSettings, credentials: KubeletCredentials) -> Options:
    """Return node_name if the daemon would otherwise take a name that is not its kubelet's."""
    user = str(kube.create(_WHO_AM_I, {})["status"]["userInfo"]["username"])
    if not user.startswith(_NODE_USER):
        message = f"{credentials.kubeconfig} logs in as {user[:100]}, which is no node."
        raise Problem("NotAKubelet", f"{message} Name the right file with --kubelet-kubeconfig.")
    name = user.removeprefix(_NODE_USER)
    return {} if name == settings.name else {("kubernetes", "node_name"): name}


def _fetch(token: Token, as_kubelet: Kube) -> tuple[bytes, bytes] | None:
    """Return None if the kubelet may not fetch the token, but the node has one already."""
    try:
        return token.fetch(as_kubelet)
    except KubeError as error:
        if error.status != 403:
            raise
    if not token.is_missing:
        return None
    raise Problem(
        "NoToken",
        "This node may not fetch the daemons' token. First run k8s-neutron install controller. "
        f"If you have: {shipped.apply_advice('node-install.yaml')}.",
    )
