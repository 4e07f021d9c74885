"""All that we have made, on the nodes and in the cloud."""

import contextlib
import json
import re
import urllib.parse
from collections import Counter
from functools import cache

from tests.e2e import lab
from tools.labctl import layout, seed, shell
from tools.labctl.rest import neutron, octavia

# Neutron's L3 agent plugs and unplugs these in its own time.
_OF_L3_AGENT = ("qr-", "qg-", "sg-", "fg-")


@cache
def _project():
    return seed.project_id(seed.PROJECT)


def _listed(kind, *fields):
    query = [("project_id", _project()), *(("fields", field) for field in fields)]
    return neutron.call("GET", f"{kind.replace('_', '-')}s?{urllib.parse.urlencode(query)}")[
        f"{kind}s"
    ]


def recorded(node):
    """A record has its pod's name here, since the sandbox of a pod that stays may be replaced."""
    for file in layout.on_disk(node, "/var/lib/k8s-neutron").rglob("*.json"):
        name = file.name
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # It has no pod.
            name = str(json.loads(file.read_text())["pod"])
        yield name


def _on_nodes():
    """A node's own port may be replaced, so it has no name here."""
    for node in layout.NODES:
        own, parked = lab.own_tap(node), lab.parked(node)
        for look in (lab.devices, lab.rows, lab.bridged, lab.leases, recorded):
            names = (name for name in look(node) if name[-11:] not in parked)
            yield from (
                f"{look.__name__} {node} {name.replace(own[3:], 'own') if own else name}"
                for name in names
                if not name.startswith(_OF_L3_AGENT)
            )


def _ports():
    """Pools grow and shrink. But each warm port is parked, and nothing else is."""
    ports = _listed("port", "id", "name", "device_owner", "fixed_ips")
    on_guests = f"{lab.WARM_NAME}{lab.GUEST}"  # There we cannot see what is parked.
    ports = [port for port in ports if not port["name"].startswith(on_guests)]
    warm = {port["id"][:11] for port in ports if port["name"].startswith(lab.WARM_NAME)}
    yield from (
        f"stray {port_id}" for port_id in warm ^ set().union(*map(lab.parked, layout.NODES))
    )
    for port in (port for port in ports if port["id"][:11] not in warm):
        if "-lb-" in port["name"]:
            yield f"VIP {port['fixed_ips'][0]['ip_address']}"
        elif port["device_owner"] in ("compute:k8s-neutron", "trunk:subport"):
            yield f"port {port['name']}"


def _others():
    for kind in ("network", "router", "security_group", "address_group"):
        names = (resource["name"] for resource in _listed(kind, "name"))
        ours = Counter(name for name in names if name.startswith("k8s-neutron-"))
        ours["k8s-neutron-spare"] -= 1  # It may be there or not.
        yield from (f"{kind} {name}" for name in ours.elements())
    yield from filter(
        None, (floating_ip["description"] for floating_ip in _listed("floatingip", "description"))
    )
    yield from (policy["name"] for policy in neutron.call("GET", "qos/policies")["policies"])
    if layout.PROFILE.has_octavia:
        yield from (f"{each['provider']} {each['name']}" for each in octavia.find("loadbalancer"))


def _parts():
    """The cheapest first, since looking slows the cleanup that we wait for."""
    return (Counter(look()) for look in (_on_nodes, _ports, _others))


def _whole():
    return sum(_parts(), Counter())


def take():
    def look():
        earlier, now = Counter(_on_nodes()), _whole()
        # A row goes a moment after its device.
        taps = (line for line in now if re.match(r"rows \w+ (tap|qvo)", line))
        is_whole = all(tap.replace("rows", "devices", 1) in now for tap in taps)
        is_settled = is_whole and not any(line.startswith("stray ") for line in now)
        return now if is_settled and earlier == Counter(_on_nodes()) and earlier <= now else None

    lab.await_rest()
    return _await(look, lambda: f"It does not settle: {_whole()}")


def await_no_more_than(before):
    def look():
        now = Counter()
        for part in _parts():
            if part - before:
                return None
            now += part
        return now

    return _await(look, lambda: f"Left behind: {_whole() - before}")


def await_no_less_than(before):
    def look():
        return None if before - (now := take()) else now

    return _await(look, lambda: f"Missing: {before - _whole()}")


def _await(look, complaint):
    try:
        return lab.eventually("the cleanup", look, 90, 0.3)
    except shell.LabError as error:
        raise AssertionError(complaint()) from error
