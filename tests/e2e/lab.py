"""The lab as the tests see it. They run on its host ctl."""

import contextlib
import json
import subprocess
import urllib.error
from ipaddress import ip_address
from pathlib import Path

from tools.labctl import hosts, kube_api, layout, lifecycle, seed, shell
from tools.labctl.rest import DIRECT, neutron

NAMESPACE = "e2e"
OPERATOR = layout.PRODUCT_VENV / "bin/k8s-neutron"
SHARED_MODE = "[kubernetes]\npod_subnets_driver = default\n[neutron_defaults]\n"
NO_WARM_PORTS = "[vif_pool]\nports_total_max = 0\n"
QUICK_RESYNCS = "[controller]\nsweep_interval = 4\n"
# So pods start both ways, and no test waits for large pools to fill and drain.
_SMALL_POOLS = "[vif_pool]\nports_pool_max = 1\n[namespace_subnet]\nspare_networks = 0\n"
WARM_NAME = "k8s-neutron-warm-"
GUEST = "guest"  # The name of a node that is one.
MTU = 1442  # 1500 less Geneve.


def command(*argv):
    return shell.run(layout.CHECKOUT / "tools/lab", *argv).strip()


def attempt(host, *argv, stdin="", env=None):
    """Runs a command that may fail."""
    return subprocess.run(
        [*hosts.enter(host), *argv],
        input=stdin,
        env={**hosts.service_environment(), **(env or {})},
        capture_output=True,
        text=True,
        timeout=200,
    )


def operate(*argv, host="ctl"):
    """Runs k8s-neutron with the host's configuration."""
    return attempt(*lifecycle.DEPLOYMENT.operator(host), *argv)


def ask(*argv, host="ctl"):
    """Its exit status, and what it prints for a script."""
    done = operate(*argv, "-f", "json", host=host)
    assert done.returncode in (0, 3) and "Traceback" not in done.stderr, done.stderr
    return done.returncode, json.loads(done.stdout)


def await_calm():
    try:
        eventually("a calm status", lambda: ask("status")[0] == 0, 150, 1)
    except shell.LabError:
        raise AssertionError(operate("status").stdout) from None


def eventually(what, look, timeout=90, pause=0.2):
    """Returns the first true thing that look returns."""
    seen = []
    shell.wait_for(what, lambda: seen.append(look()) or seen[-1], timeout, pause)
    return seen[-1]


def get(path, **query):
    return kube_api.call("GET", path, **query)


def create(path, body):
    return kube_api.call("POST", path, body)


def start(name):
    for service in lifecycle.named(name):
        service.start()


def stop(name, how="stop"):
    for service in reversed(lifecycle.named(name)):
        getattr(service, how)()


def restart(name):
    stop(name)
    start(name)


def configure(name, text, file_name="e2e.conf"):
    """Restarts one of our services with more configuration, or with None, as it is deployed."""
    file = layout.on_disk(lifecycle.named(name)[0].host, f"{layout.DROP_INS}/{file_name}")
    if text == (file.read_text() if file.exists() else None):
        return
    if text is None:
        file.unlink()
    else:
        shell.write(file, text)
    restart(name)


def keep_pools_small(is_on):
    configure("controller", _SMALL_POOLS if is_on else None, "0-pools.conf")


def warnings(uid):
    found = get("events", fieldSelector=f"involvedObject.uid={uid},type=Warning")
    messages = {event["reason"]: event["message"] for event in found["items"]}
    # The API server says this of a new Service whenever its own cache of addresses lags.
    messages.pop("ClusterIPNotAllocated", None)
    return messages


def warning(uid, reason):
    return eventually(f"{reason} on {uid}", lambda: warnings(uid).get(reason))


def netns(host):
    return f"/proc/{hosts.holder(host)}/ns/net"


def enter(path):
    hosts.join_network(Path(path))


def router():
    (found,) = neutron.find("router", name="k8s-neutron", project_id=seed.project_id(seed.PROJECT))
    return found


def node_port(node):
    (found,) = ports_named(f"k8s-neutron-node-{node}")
    return found


def addresses(port):
    found = (ip_address(fixed_ip["ip_address"]) for fixed_ip in port["fixed_ips"])
    return [
        str(address) for address in sorted(found, key=lambda address: (address.version, address))
    ]


def node_addresses(node):
    """Its own, and those for what it forwards. IPv4 comes first in each."""
    ordered = addresses(node_port(node))
    return ordered[::2], ordered[1::2]


def ports_named(name):
    return neutron.find("port", name=name)


def devices(node):
    lines = Path(f"/proc/{hosts.holder(node)}/net/dev").read_text().splitlines()[2:]
    return {line.partition(":")[0].strip() for line in lines}


def parked(node):
    """The first 11 characters of each port's id."""
    return {device.removeprefix("k8sw") for device in devices(node) if device.startswith("k8sw")}


def warm_ports(**filters):
    found = neutron.find("port", device_owner="compute:k8s-neutron", **filters)
    return [port for port in found if port["name"].startswith(WARM_NAME)]


def own_tap(node):
    """The other end of k8s-neutron0."""
    net = Path(f"/proc/{hosts.holder(node)}/root/sys/class/net")
    with contextlib.suppress(OSError):  # It may be missing, or go as we read.
        peer = (net / "k8s-neutron0/iflink").read_text()
        return next(
            (
                device.name
                for device in net.glob("tap*")
                if (device / "ifindex").read_text() == peer
            ),
            None,
        )


def rows(node):
    return set(hosts.on(node, "ovs-vsctl", "--timeout=30", "list-ports", "br-int").split())


def row_of(port):
    prefix = "qvo" if layout.PROFILE.agent_firewall == "iptables_hybrid" else "tap"
    return prefix + port["id"][:11]


def bridged(node):
    return set(hosts.on(node, "ovs-vsctl", "--timeout=30", "list-ports", "br1").split()) - {
        "eth-vlan"
    }


def leases(node):
    """Those of host-local."""
    return {file.name for file in layout.on_disk(node, "/var/lib/cni/networks").glob("*/[0-9]*")}


def records(node):
    return {file.name for file in layout.on_disk(node, "/var/lib/k8s-neutron").rglob("*.json")}


def http(host, port, path):
    address = lifecycle.DEPLOYMENT.address(host)
    try:
        with DIRECT.open(f"http://{address}:{port}{path}", timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def metric(host, name, *labels):
    """The sum of the samples whose labels include all of these."""
    _, text = http(host, 9654 if host == "ctl" else 9655, "/metrics")
    samples = (line.rpartition(" ") for line in text.splitlines() if line.startswith(name + "{"))
    return sum(float(value) for key, _, value in samples if all(label in key for label in labels))


def await_rest():
    """Until the controller has done what it does after a pod's start."""
    handlers = [f'"{handler}"' for handler in ("namespace", "warm", "label")]

    def is_at_rest():
        lines = http("ctl", 9654, "/metrics")[1].splitlines()
        depths = (line for line in lines if line.startswith("k8s_neutron_queue_depth"))
        return all(
            depth.endswith(" 0.0")
            for depth in depths
            if any(handler in depth for handler in handlers)
        )

    # Twice, since work may pass from one queue to another during a look.
    eventually("the controller's rest", lambda: is_at_rest() and is_at_rest(), 150, 0.3)


def controller_writes():
    """But for those of its Lease."""
    lines = http("ctl", 9654, "/metrics")[1].splitlines()
    requests = (line for line in lines if line.startswith("k8s_neutron_api_requests_total{"))
    writes = (
        request
        for request in requests
        if 'method="GET"' not in request and 'api="lease"' not in request
    )
    return sum(float(line.split()[-1]) for line in writes)
