"""The command line of tools/lab."""

import argparse
import os
import random
import shlex
import signal
import sys
from pathlib import Path

from . import (
    amphora,
    bench,
    cgroups,
    chaos,
    demo,
    guest,
    guest_node,
    hosts,
    layout,
    lifecycle,
    nova_vm,
    peers,
    process,
    profiles,
    suite,
    vm,
)
from .chaos.faults import TARGETS
from .shell import LabError

_NAMES = "controller, daemon-n1, daemon-n2, neutron, octavia, apiserver, ovs-n1, ovs-n2, or any "
_NAMES += "that status lists"
_GUEST_PATH = hosts.service_environment()["PATH"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/lab",
        description="A real OpenStack and Kubernetes in network namespaces. Needs root.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = commands.add_parser
    add("demo", help="up, then a pod pings a VM")
    start = add("up", help="install what is missing, and start what does not run")
    text = f"default: {profiles.DEFAULT.name}; a lab that has another profile is rebuilt"
    start.add_argument(
        "--profile", choices=profiles.BY_NAME, default=profiles.DEFAULT.name, help=text
    )
    add("down", help="stop everything and drop its state")
    add("status", help="list the services; fails unless all of them serve")
    add("env", help='print exports, for: eval "$(tools/lab env)"')
    execute = add("exec", help="run a command on a host, or in a VM")
    execute.add_argument("host", help="ctl, n1, n2, outside, or a VM's name")
    execute.add_argument("argv", nargs=argparse.REMAINDER, metavar="CMD")
    for verb, text in (
        ("start", "start a service and wait until it serves"),
        ("stop", "stop a service with SIGTERM"),
        ("kill", "stop a service with SIGKILL"),
        ("logs", "print a service's log"),
    ):
        add(verb, help=text).add_argument("name", help=_NAMES)
    machine = add("vm", help="boot a guest on its own Neutron port, and print its address")
    machine.add_argument("name")
    machine.add_argument("--network", default="pod-net", help="default: pod-net")
    machine.add_argument("--node", choices=layout.NODES, default="n1", help="default: n1")
    machine.add_argument("--delete", action="store_true", help="remove the guest and its port")
    node = add("node", help="boot a guest that joins the cluster as a node")
    node.add_argument("name")
    text = "nested, the default, is a VM on a trunk; kernel is a host on OVS's kernel datapath"
    node.add_argument("--kind", choices=guest_node.KINDS, default=guest_node.NESTED, help=text)
    node.add_argument("--delete", action="store_true", help="remove it, with its pods")
    proxy = add("amphora", help="what Octavia runs in place of an Ingress's amphora")
    proxy.add_argument("port", help="the id of the VIP's port")
    proxy.add_argument("config", nargs="?", type=Path, help="HAProxy's; without one, remove it")
    measure = add("bench", help="what tools/bench runs")
    measure.add_argument(
        "--only", choices=bench.PARTS, action="append", help="run just this part; may be repeated"
    )
    text = "in the part scale, a cluster with this many pods; may be repeated (default: 500, 5000)"
    measure.add_argument("--pods", type=int, action="append", metavar="N", help=text)
    measure.add_argument(
        "--cni",
        choices=peers.NAMES,
        action="append",
        help="in the parts pods and services, only this network",
    )
    storm = add("chaos", help="what tools/chaos runs")
    storm.add_argument("--faults", type=int, default=60, metavar="N", help="default: 60")
    storm.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: any")
    text = "let just this fail; may be repeated"
    storm.add_argument("--only", choices=TARGETS, action="append", metavar="NAME", help=text)
    network = add("cni", help="switch the nodes' network; this deletes the pods of bridge or kuryr")
    network.add_argument("name", choices=peers.NAMES)
    test = add("test", help="what tools/test runs")
    test.add_argument("--only", choices=suite.PARTS, help="run just this part")
    text = "add the slowest tests, and the tests with packets on the other profiles"
    test.add_argument("--thorough", action="store_true", help=text)
    text = f"use just this profile of the lab; default: {profiles.DEFAULT.name}"
    test.add_argument("--profile", choices=profiles.BY_NAME, help=text)
    test.add_argument("filters", nargs="*", metavar="REGEX", help="with --only: choose tests")
    return parser


def _exec(host: str, argv: list[str]) -> int:
    if not argv:
        raise LabError("Name a command, as in: tools/lab exec n1 ovs-vsctl show")
    if host not in layout.HOSTS:
        if not guest.is_running(host) and not nova_vm.exists(host):
            raise LabError(f"The lab has no {host}. Use {', '.join(layout.HOSTS)} or a VM's name.")
        execute = nova_vm.execute if nova_vm.exists(host) else guest.execute
        status, output = execute(host, ["env", f"PATH={_GUEST_PATH}", *argv])
        sys.stdout.buffer.write(output)
        return status
    enter = hosts.enter(host, Path.cwd())
    cgroups.ensure("commands").write_text(str(os.getpid()))
    # A proxy is out of the lab's reach.
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # By Python, and the command would inherit it.
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(enter[0], [*enter, *argv], {**env, **layout.environment()})


def _logs(name: str) -> None:
    is_other_log = "/" not in name and process.log_file(name).exists()
    for log_name in [name] if is_other_log else [service.name for service in lifecycle.named(name)]:
        if not process.log_file(log_name).exists():
            raise LabError(f"{log_name} has not run yet. Start the lab with: tools/lab up")
        sys.stdout.buffer.write(process.log_file(log_name).read_bytes())


def _dispatch(args: argparse.Namespace) -> int:
    match args.command:
        case "bench" | "chaos" | "cni" | "node" if layout.PROFILE.has_kubeadm:
            raise LabError(f"{args.command} needs a lab without kubeadm. Run: tools/lab up")
        case "demo":
            lifecycle.up()
            demo.show()
        case "bench":
            parts, networks = args.only or bench.PARTS, args.cni or peers.NAMES
            lifecycle.install_needs(
                layout.PROFILE, with_kuryr="pods" in parts and "kuryr" in networks
            )
            lifecycle.up()
            bench.measure(parts, networks, args.pods)
        case "chaos":
            lifecycle.up()
            print(report := chaos.run(args.seed, args.faults, args.only or TARGETS))
            return 1 if report.problems else 0
        case "cni":
            lifecycle.switch_network(args.name)
        case "up" if args.profile != layout.PROFILE.name:
            lifecycle.change_profile(profiles.BY_NAME[args.profile])
            os.execv(sys.executable, sys.orig_argv)
        case "up":
            lifecycle.up()
        case "down":
            lifecycle.down()
        case "status":
            return 0 if lifecycle.status() else 1
        case "env":
            for name, value in layout.environment().items():
                print(f"export {name}={shlex.quote(value)}")
        case "exec":
            return _exec(args.host, args.argv)
        case "start":
            hosts.join_control_network()
            for service in lifecycle.named(args.name):
                service.start()
        case "stop" | "kill":
            for service in reversed(lifecycle.named(args.name)):
                (service.stop if args.command == "stop" else service.kill)()
        case "test":
            if args.thorough:
                os.environ[suite.THOROUGH] = "1"
            parts = [args.only] if args.only else suite.PARTS
            return 0 if suite.main(parts, args.filters, profiles.BY_NAME.get(args.profile)) else 1
        case "logs":
            _logs(args.name)
        case "node":
            hosts.join_control_network()
            if args.delete:
                guest_node.delete(args.name)
            else:
                guest_node.ensure(args.name, args.kind)
        case "amphora" if args.config:
            hosts.join_control_network()
            amphora.serve(args.port, args.config)
        case "amphora":
            amphora.delete(args.port)
        case "vm":
            hosts.join_control_network()
            if args.delete:
                vm.delete(args.name)
            else:
                print(vm.first_address(vm.ensure(args.name, args.network, args.node)))
    return 0


def main() -> None:
    args = _parser().parse_args()
    os.environ["PATH"] = layout.environment()["PATH"]  # Plain "su" leaves the sbin folders out.
    try:
        sys.exit(_dispatch(args))
    except LabError as error:
        sys.exit(f"tools/lab: {error}")
    except BrokenPipeError:  # As in: tools/lab logs neutron | head
        os._exit(0)
    except KeyboardInterrupt:
        sys.exit(130)
