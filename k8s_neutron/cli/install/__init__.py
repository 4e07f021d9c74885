"""k8s-neutron install: sets up the controller or the daemon on this host, under systemd.

Each step looks before it writes, so a second run finishes an interrupted one, and is an upgrade.
"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from k8s_neutron.cli.install.host import Host, file_errors
from k8s_neutron.config.sections import Config
from k8s_neutron.runtime.outcome import UsageError


def run(config: Config, args: argparse.Namespace) -> None:
    host = Host(args.dry_run)
    if args.config_file or args.config_dir:
        raise UsageError(f"The units read {host.config_file}. Leave out the configuration flags.")
    # Credentials are tried in a private directory before they replace any that work.
    with file_errors(), tempfile.TemporaryDirectory(prefix="k8s-neutron-") as trial:
        summary = import_module(f"{__name__}.{args.role}").install(host, args, Path(trial))
    print("\nThis was a dry run. Nothing was changed." if args.dry_run else f"\n{summary}")
