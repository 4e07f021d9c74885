"""k8s-neutron trace: says whether a connection passes, and which hop decides.

The verdict comes from what the cloud has, and from the Service tables that the daemons compute.
Where the cluster intends something else, the report names the difference. Without the cloud, the
verdict comes from that intent alone.
"""

import argparse

from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.report import Report
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import question
from k8s_neutron.config.sections import Config


def run(config: Config, args: argparse.Namespace) -> Report:
    return answer(Connections(config).snapshot, args)


def answer(snapshot: Snapshot, args: argparse.Namespace) -> Report:
    asked = question.Question(
        args.source, args.destination, args.protocol, args.family, args.namespace
    )
    return question.report(snapshot, asked)
