"""The subcommands that change nothing: doctor, status, show, trace and topology."""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path

from k8s_neutron.cli import leader
from k8s_neutron.cli import show as showing
from k8s_neutron.cli import status as glance
from k8s_neutron.cli.cluster_view import kind_called
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import cloud, cluster, node
from k8s_neutron.cli.doctor.findings import Chart
from k8s_neutron.cli.topology import sketch, svg
from k8s_neutron.cli.trace import walk
from k8s_neutron.cmd import frame
from k8s_neutron.cni import executable
from k8s_neutron.config.loader import Config
from k8s_neutron.config.settings import CloudSettings
from k8s_neutron.runtime.outcome import BadSetting, UsageError


def doctor(config: Config, args: argparse.Namespace) -> None:
    ways, chart, scopes = Connections(config), Chart(), args.scopes or _scopes_here(config)
    if "cluster" in scopes:
        cluster.examine(chart, ways)
    if "cloud" in scopes:
        cloud.examine(chart, ways)
    if "node" in scopes:
        node.examine(chart, ways, args.bin_dir, args.conf_dir)
    frame.answer(chart.report(), args)


def _scopes_here(config: Config) -> list[str]:
    """Only a controller's host has the cloud's credentials."""
    given = CloudSettings.read(config)
    has_daemon = os.access(executable.SOCKET, os.F_OK)
    is_exported = "OS_CLOUD" in os.environ or "OS_AUTH_URL" in os.environ
    if (
        given.cloud
        or given.auth.keys() & {"auth_url", "auth_type"}
        or (is_exported and not has_daemon)
    ):
        return ["cloud", "cluster", *["node"] * has_daemon]
    return ["node"]


def status(config: Config, args: argparse.Namespace) -> None:
    ways = Connections(config)
    frame.answer(glance.report(ways.snapshot, leader.live_leader(ways.kube)), args)


def show(config: Config, args: argparse.Namespace) -> None:
    word, _, name = (args.what, "", args.name) if args.name else args.what.partition("/")
    kind, snapshot = kind_called(word), Connections(config).snapshot
    if kind and name:
        frame.answer(showing.of_name(snapshot, kind, name, args.namespace), args)
    elif kind or args.name:
        fix = "Write pod, service, ingress, namespace, policy or node, and then its name."
        raise UsageError(f"{word[:80]!r} {'needs a name' if kind else 'is no kind'}. {fix}")
    else:
        frame.answer(showing.of_text(snapshot, args.what), args)


def trace(config: Config, args: argparse.Namespace) -> None:
    asked = walk.Question(args.source, args.destination, args.protocol, args.family, args.namespace)
    frame.answer(walk.report(Connections(config).snapshot, asked), args)


def topology(config: Config, args: argparse.Namespace) -> None:
    is_svg = args.format == "svg"
    if is_svg and not args.output and sys.stdout.isatty():
        raise UsageError("A terminal cannot show an SVG. Name a file: -o cluster.svg")
    found = sketch.of(Connections(config).snapshot)
    text = svg.draw(found) if is_svg else json.dumps(dataclasses.asdict(found), indent=2)
    if args.output in (None, Path("-")):
        print(text)
        return
    try:
        args.output.write_text(f"{text}\n")
    except OSError as error:
        fix = "Name another file."
        raise BadSetting(
            "--output", f"cannot write {args.output}: {error.strerror}. {fix}"
        ) from None
