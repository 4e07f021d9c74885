"""The requests that the fake cloud has got, and hooks that make requests fail."""

from k8s_neutron.runtime.outcome import Outage


def neutron_writes(harness):
    return [request for request in harness.cloud.requests if request[0] != "GET"]


def octavia_writes(harness):
    return [request for request in harness.octavia.requests if request[0] != "GET"]


def neutron_outage(*_):
    raise Outage("NeutronUnavailable", "It is down.")


def octavia_outage(*_):
    raise Outage("OctaviaUnavailable", "It is down.")
