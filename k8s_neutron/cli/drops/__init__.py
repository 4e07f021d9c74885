"""k8s-neutron drops: prints the packets that security groups drop at this node's pods.

The command has no cloud credentials. The controller switches Neutron's logging on and off for it,
and the command reads what the node's ovn-controller then logs.
"""

import argparse
import contextlib
import json
import logging
import math
import secrets
import signal
import time
from collections.abc import Iterable
from functools import partial

from k8s_neutron.cli import kinds
from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.drops import ovn_log
from k8s_neutron.cli.drops.explainer import DropExplainer, DropRow
from k8s_neutron.cli.drops.packets import DroppedPacket
from k8s_neutron.cli.drops.repeats import RepeatCounter
from k8s_neutron.cli.drops.request import RequestHolder
from k8s_neutron.cli.install.administrator import AdministratorCredentials
from k8s_neutron.cli.report import counted, printable, some
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.config.sections import Config
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.kube.drops_map import DropsRequest
from k8s_neutron.runtime.outcome import NotFound, UsageError

LOG = logging.getLogger(__name__)


def run(config: Config, args: argparse.Namespace) -> None:
    settings = NodeSettings.read(config)
    kube = KubeClient(AdministratorCredentials(args.kubeconfig))
    request = request_for(ClusterView(kube), args, args.node or settings.name)
    log = ovn_log.open_log(args.ovn_log)
    if request.node == settings.name:
        ovn_log.require_meters(settings.ovsdb)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    holder = RequestHolder(kube, request, time.monotonic, time.sleep)
    with holder, contextlib.suppress(KeyboardInterrupt):
        ports = holder.await_answer().ports
        LOG.info("Showing the drops at %s, for now at %s.", request, counted(len(ports), "pod"))
        explainer = DropExplainer(kube, time.monotonic)
        _follow(log, holder, explainer, args.seconds or math.inf, args.format == "json")


def request_for(cluster: ClusterView, args: argparse.Namespace, node: str) -> DropsRequest:
    """Return the request that the arguments stand for, unless it could show nothing."""
    kind, pod_name = kinds.kind_called(args.what), ""
    if kind not in (kinds.POD, kinds.NAMESPACE):
        raise UsageError("Write pod or namespace, as in: k8s-neutron drops pod shop/web-0")
    if node not in (known.name for known in cluster.nodes.values()):
        raise NotFound(f"The cluster has no node {node[:300]}. Run this on a node, or add --node.")
    if kind is kinds.POD:
        pod = cluster.require(kinds.POD, args.name, args.namespace)
        if not pod.needs_port:
            why = "is not scheduled, has ended, or uses the host's network"
            raise NotFound(f"{kinds.title_of(pod)} has no port: it {why}.")
        namespace, pod_name, nodes = pod.namespace, pod.name, {str(pod.node)}
    else:
        namespace = cluster.require(kinds.NAMESPACE, args.name, "").name
        pods = (pod for pod in cluster.pods.values() if pod.namespace == namespace)
        nodes = {str(pod.node) for pod in pods if pod.needs_port}
    if nodes and node not in nodes:
        message = f"No such pod runs on {node}, and only a pod's own node logs its drops."
        raise NotFound(f"{message} Run this on {some(sorted(nodes), last_joint=' or ')}.")
    return DropsRequest(secrets.token_hex(8), node, namespace, pod_name, not args.existing_log)


def _follow(
    log: ovn_log.LogReader,
    holder: RequestHolder,
    explainer: DropExplainer,
    seconds: float,
    as_json: bool,
) -> None:
    end, counter = time.monotonic() + seconds, RepeatCounter[DropRow](time.monotonic)
    try:
        while time.monotonic() < end and (lines := log.read_lines()) is not None:
            answer = holder.keep()
            for packet in filter(None, map(DroppedPacket.parse, lines)):
                if answer and (port := packet.port_among(answer.ports)):
                    counter.add(packet, partial(explainer.explain, packet, port, answer.vms))
            _print(counter.take_due(), as_json)
    finally:
        _print(counter.take_all(), as_json)
        if counter.left_out:
            LOG.info("Left out %s, since too many differed.", counted(counter.left_out, "packet"))


def _print(rows: Iterable[tuple[DropRow, int]], as_json: bool) -> None:
    for row, packets in rows:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        if as_json:
            print(json.dumps({"time": now, "packets": packets, **row._asdict()}), flush=True)
        else:
            print(printable(f"{now}  {packets}x  {row}"), flush=True)
