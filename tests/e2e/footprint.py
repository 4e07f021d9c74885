"""All that we have made, on the nodes and in the cloud."""

import urllib.parse
from collections import Counter
from functools import cache

from tests.e2e import lab
from tools.labctl import layout, seed, shell
from tools.labctl.rest import neutron, octavia


@cache
def _project():
    return seed.project_id(seed.PROJECT)


def _listed(kind, *fields):
    query = [("project_id", _project()), *(("fields", each) for each in fields)]
    return neutron.call("GET", f"{kind.replace('_', '-')}s?{urllib.parse.urlencode(query)}")[
        f"{kind}s"
    ]


def _on_nodes():
    """A node's own port may be replaced, so it has no name here."""
    for node in layout.NODES:
        own = lab.own_tap(node)
        for look in (lab.devices, lab.rows, lab.records):
            yield from (f"{look.__name__} {node} {'own' if e == own else e}" for e in look(node))


def _ports():
    for port in _listed("port", "name", "device_owner", "fixed_ips"):
        if "-lb-" in port["name"]:
            yield f"VIP {port['fixed_ips'][0]['ip_address']}"
        elif port["device_owner"] == "compute:k8s-neutron":
            yield f"port {port['name']}"


def _others():
    for kind in ("network", "security_group", "address_group"):
        names = (each["name"] for each in _listed(kind, "name"))
        yield from (f"{kind} {name}" for name in names if name.startswith("k8s-neutron-"))
    yield from filter(None, (each["description"] for each in _listed("floatingip", "description")))
    yield from (f"{each['provider']} {each['name']}" for each in octavia.find("loadbalancer"))


def _parts():
    """The cheapest first, since looking slows the cleanup that we wait for."""
    return (Counter(look()) for look in (_on_nodes, _ports, _others))


def take():
    return sum(_parts(), Counter())


def await_no_more_than(before):
    def look():
        now = Counter()
        for part in _parts():
            if part - before:
                return None
            now += part
        return now

    return _await(look, lambda: f"Left behind: {take() - before}")


def await_no_less_than(before):
    def look():
        return None if before - (now := take()) else now

    return _await(look, lambda: f"Missing: {before - take()}")


def _await(look, complaint):
    try:
        return lab.eventually("the cleanup", look, 90, 0.3)
    except shell.LabError as error:
        raise AssertionError(complaint()) from error
