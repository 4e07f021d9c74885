"""The lab as the tests see it. They run on its host ctl."""

import json
import subprocess
import urllib.error
import urllib.request

from tools.labctl import hosts, layout, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

NAMESPACE = "e2e"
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


def eventually(what, look, timeout=90):
    """Returns the first true thing that look returns."""
    seen = []
    shell.wait_for(what, lambda: seen.append(look()) or seen[-1], timeout)
    return seen[-1]


def get(*argv):
    return json.loads(kubectl("get", "-o", "json", "--ignore-not-found", *argv) or "null")


def ports_named(name):
    return neutron.find("port", name=name)


def devices(node):
    return {link["ifname"] for link in json.loads(hosts.on(node, "ip", "-json", "link"))}


def rows(node):
    return set(hosts.on(node, "ovs-vsctl", "--timeout=30", "list-ports", "br-int").split())


def records(node):
    return {file.name for file in layout.on_disk(node, "/var/lib/k8s-neutron").rglob("*.json")}


def http(host, port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{layout.ADDRESS[host]}:{port}{path}", timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def metric(host, name, *labels):
    """The sum of the samples whose labels include all of these."""
    _, text = http(host, 9654 if host == "ctl" else 9655, "/metrics")
    samples = (line.rpartition(" ") for line in text.splitlines() if line.startswith(name + "{"))
    return sum(float(value) for key, _, value in samples if all(each in key for each in labels))


def controller_writes():
    name = "k8s_neutron_api_requests_total"
    return metric("ctl", name) - metric("ctl", name, 'method="GET"')
