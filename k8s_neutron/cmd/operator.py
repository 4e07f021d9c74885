"""k8s-neutron: the operator's command. Each subcommand imports only what it needs."""

import argparse
import logging
from importlib import import_module

from k8s_neutron.cmd import flags, frame

_MODULES = {
    "bootstrap": "bootstrap",
    "gc": "gc",
    **dict.fromkeys(("doctor", "status", "show", "trace", "topology"), "questions"),
    **dict.fromkeys(("adopt-kuryr", "uninstall"), "changes"),
}


def main() -> None:
    args = flags.parser().parse_args()
    frame.run("k8s-neutron", lambda: _run(args))


def _run(args: argparse.Namespace) -> None:
    if args.command == "install-cni":
        _install_cni(args)
        return
    config = frame.read_config(args)
    frame.start_command_log(config)
    module = import_module(f"k8s_neutron.cmd.{_MODULES[args.command]}")
    getattr(module, args.command.replace("-", "_"))(config, args)


def _install_cni(args: argparse.Namespace) -> None:
    from k8s_neutron.cni.install import install, install_ovs
    from k8s_neutron.cni.runtime_config import find_directories

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    directories = find_directories(args.bin_dir, args.conf_dir)
    if args.ovs or args.only_ovs:
        install_ovs(directories)
    if not args.only_ovs:
        install(directories, args.python, args.replace_kuryr_cni)
