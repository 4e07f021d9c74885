"""The entry point of k8s-neutron, the operator's command."""

import argparse
from importlib import import_module

from k8s_neutron.cli.report import Report
from k8s_neutron.cmd import flags, frame


def main() -> None:
    args = flags.parser().parse_args()
    frame.run("k8s-neutron", lambda: _run(args))


def _run(args: argparse.Namespace) -> None:
    """Run the subcommand, and import no other, since OpenStack's libraries are slow to load."""
    module_name = f"k8s_neutron.cli.{args.command.replace('-', '_')}"
    if args.command in flags.WITHOUT_CONFIG:
        frame.start_command_log(None)
        import_module(module_name).run(args)
        return
    config = frame.read_config(args)
    frame.start_command_log(config)
    report: Report | None = import_module(module_name).run(config, args)
    if report is not None:
        frame.print_report(report, args.format)
