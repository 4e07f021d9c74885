"""k8s-neutron install controller: RBAC, credentials, bootstrap and the controller's unit."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from k8s_neutron.cli import bootstrap, leader
from k8s_neutron.cli.bootstrap.plan import BootstrapFlags
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.install import config_file, manifests
from k8s_neutron.cli.install.administrator import AdministratorCredentials
from k8s_neutron.cli.install.clouds_yaml import CloudEntry
from k8s_neutron.cli.install.config_file import Options
from k8s_neutron.cli.install.host import CONTROLLER, Host
from k8s_neutron.cli.install.tokens import Token
from k8s_neutron.cli.install.units import Unit, own_command
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.nested import NESTED, NestedSettings
from k8s_neutron.kube.client import Kube, KubeClient
from k8s_neutron.kube.cluster import cluster_id
from k8s_neutron.runtime.outcome import BadSetting, Problem, UsageError

LOG = logging.getLogger(__name__)


def install(host: Host, args: argparse.Namespace, trial: Path) -> str:
    """Check the credentials, then install. Return what to tell the operator."""
    unit, token = Unit(host, CONTROLLER), Token(host, CONTROLLER)
    unit.require_startable()
    before = Connections(host.config())
    entry = _cloud_entry(host, args)
    if entry:
        before.session = entry.log_in(CloudSettings.read(before.config), trial)
    # A later run uses no kubeconfig unasked, since kubectl may point at another cluster by then.
    admin = None
    if args.kubeconfig or token.is_missing:
        admin = AdministratorCredentials(args.kubeconfig)
        before.kube = KubeClient(admin)
        _require_same_cluster(before.kube, token)
    flags = _bootstrap_flags(host, before, args)
    options = _nested_options(before, args.worker_subnet or [])
    if flags and host.is_dry_run:
        bootstrap.check(before, flags)

    if admin:
        manifests.apply(host, before.kube)
    else:
        LOG.info("Kept the objects of rbac.yaml. To update them and the token, add --kubeconfig.")
    if admin and token.is_wanted:
        token.install(*token.fetch(before.kube), admin.endpoint().server, trial)
    elif not (admin and host.is_dry_run):
        token.require_rights()
    if entry:
        entry.install(host)
    config_file.set_options(host, options)
    _bootstrap(host, flags)
    unit.write()
    unit.start()

    is_nested = NestedSettings.read(host.config()).is_default
    command = f"{own_command()} install node{' --nested' if is_nested else ''}"
    return f"The controller runs. Now install the package on each node, and run there:\n  {command}"


def _cloud_entry(host: Host, args: argparse.Namespace) -> CloudEntry | None:
    if args.clouds_yaml:
        return CloudEntry.read(args.clouds_yaml, args.cloud)
    if args.cloud or not CloudSettings.read(host.config()).has_login:
        raise UsageError("Name the file with the OpenStack credentials: --clouds-yaml FILE")
    return None


def _require_same_cluster(admin: Kube, token: Token) -> None:
    cluster = cluster_id(admin)
    if token.is_missing:
        return
    try:
        installed = cluster_id(token.client())
    except Problem:  # The token may have been revoked. A new one is tried before it is written.
        return
    if installed != cluster:
        raise BadSetting("--kubeconfig", "this host's controller belongs to another cluster.")


def _has_layout(connections: Connections) -> bool:
    return bool(connections.settings.pods.subnets or connections.settings.topology.per_namespace)


def _bootstrap_flags(
    host: Host, connections: Connections, args: argparse.Namespace
) -> BootstrapFlags | None:
    """Return None if bootstrap is not to run, so that it undoes no edit of its options."""
    flags, has_layout = bootstrap.flags_of(args), _has_layout(connections)
    if flags == BootstrapFlags():
        if has_layout:
            return None
        if name := leader.live_leader(connections.kube):
            fix = f"For a standby, first copy {host.directory} from that controller's host."
            raise Problem("ControllerRuns", f"The controller {name[:100]} is at work. {fix}")
    is_routed = not has_layout and not flags.has_shared_subnet
    return replace(flags, is_routed=is_routed, is_result_final=True)


def _nested_options(connections: Connections, names: list[str]) -> Options:
    """Return the options for nodes that are VMs. Subnets that are configured already stay."""
    if not names:
        return {}
    for name in names:
        connections.neutron.require("subnet", name, "--worker-subnet")
    present = NestedSettings.read(connections.config).subnets
    options = {}
    if added := [name for name in dict.fromkeys(names) if name not in present]:
        options["pod_vif_nested", "worker_nodes_subnets"] = ", ".join([*present, *added])
    if not _has_layout(connections):  # In a running cluster, the other nodes keep their kind.
        options["kubernetes", "pod_vif_driver"] = NESTED
    return options


def _bootstrap(host: Host, flags: BootstrapFlags | None) -> None:
    if flags is None:
        LOG.info("Kept the configured networks. To run bootstrap again, give one of its flags.")
    elif host.is_dry_run:
        LOG.info("Would run bootstrap, whose checks have passed, and add the options it prints")
    else:
        text = bootstrap.ensure(Connections(host.config()), flags)
        config_file.set_options(host, config_file.options_in(text, "bootstrap"))
