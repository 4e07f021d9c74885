"""Sets up what all entry points share: the common flags, the log, HTTP and the exit status."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

import urllib3
from oslo_log import formatters
from oslo_log import log as oslo_log

from k8s_neutron import __version__
from k8s_neutron.cli.report import Report, printable
from k8s_neutron.config import loader
from k8s_neutron.config.sections import Config
from k8s_neutron.runtime.health import HealthServer
from k8s_neutron.runtime.outcome import NotFound, Problem, UsageError
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger("k8s_neutron")

ANSWER_IS_NO = 3
_LOG_LINE = "%(asctime)s %(process)d %(levelname)s %(name)s %(message)s"
_LOG_OPTIONS = ("log_config_append", "log_file", "log_dir", "use_journal", "use_syslog")
# These libraries' debug logs can hold secrets, and their errors repeat a Problem with a traceback.
_QUIET = ("keystoneauth", "keystoneauth1", "openstack", "urllib3", "os_vif", "ovsdbapp")


def add_config_flags(parser: argparse.ArgumentParser, unset: object = None) -> None:
    """Add --config-file and --config-dir, with unset as their default."""
    for flag, text in (
        ("--config-file", f"read this file, not {loader.DEFAULT_FILE}; may be repeated"),
        ("--config-dir", "then read each *.conf in this directory"),
    ):
        parser.add_argument(
            flag, type=Path, action="append", default=unset, metavar="PATH", help=text
        )


def service_parser(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=name, description=description, allow_abbrev=False)
    add_config_flags(parser)
    parser.add_argument("-d", "--debug", action="store_true", default=None, help="log more")
    parser.add_argument("--log-file", metavar="PATH", help="log to this file")
    parser.add_argument("--log-dir", metavar="PATH", help="log to a file in this directory")
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def read_config(args: argparse.Namespace) -> Config:
    config = loader.load(loader.find_files(args.config_file or (), args.config_dir or ()))
    options = config.options
    if options.neutron.insecure or not options.kubernetes.ssl_verify_server_crt:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return config


def start_service_log(name: str, config: Config, args: argparse.Namespace) -> None:
    options = config.options
    for flag in ("debug", "log_file", "log_dir"):
        if getattr(args, flag) is not None:
            options.set_override(flag, getattr(args, flag))
    try:
        oslo_log.setup(options, name)
    except Exception as error:
        # A kuryr.conf's log directory may well be missing. That is no reason to have no network.
        level = logging.DEBUG if options.debug else logging.INFO
        logging.basicConfig(level=level, format=_LOG_LINE, force=True)
        named = " or ".join(key for key in _LOG_OPTIONS if options[key]) or "default_log_levels"
        LOG.warning("[DEFAULT] %s cannot be used, so the log is here: %s", named, error)
    if not options.log_config_append:
        for handler in logging.getLogger().handlers:
            if type(handler.formatter) is formatters.ContextFormatter:
                # That formatter adds to each line whatever exception is being handled.
                handler.setFormatter(logging.Formatter(_LOG_LINE))
    logging.getLogger("oslo.privsep").setLevel(logging.WARNING)
    logging.getLogger("oslo_privsep").setLevel(logging.WARNING)
    _finish_log(config)


def start_command_log(config: Config | None) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s", force=True)
    _finish_log(config)


def _finish_log(config: Config | None) -> None:
    for library in _QUIET:
        logging.getLogger(library).setLevel(logging.CRITICAL)
    for warning in config.warnings if config else ():
        LOG.warning("%s", warning)


def serve_http(process: Process, config: Config, ports: Mapping[str, int]) -> None:
    """Start one server for each distinct port other than 0. The keys are the options' names."""
    option_of_port = {port: option for option, port in ports.items() if port}
    for port, option in option_of_port.items():
        server = HealthServer(config.options.http_address or "", port, option, process.readiness)
        process.spawn(f"http-{port}", server.serve_forever)


def print_report(report: Report, form: str) -> None:
    """Print a command's answer, and exit if that is no."""
    print(report.as_json() if form == "json" else report.as_tables(), flush=True)
    if not report.is_good:
        sys.exit(ANSWER_IS_NO)


def run(name: str, command: Callable[[], object]) -> NoReturn:
    """Run the command and exit. A Problem becomes one line on stderr, and the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a name's letters.
    try:
        command()
    except Problem as problem:
        print(f"{name}: {printable(str(problem))}", file=sys.stderr)
        if isinstance(problem, NotFound):
            sys.exit(ANSWER_IS_NO)
        sys.exit(2 if isinstance(problem, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(1)
    sys.exit(0)
