"""Nodes and their ports."""

from dataclasses import replace

from k8s_neutron.config.nested import NestedSettings


def add_worker_network(harness):
    """Add a network for nodes that are VMs, and return its id."""
    network = harness.cloud.add("network", name="workers", mtu=1500)["id"]
    harness.cloud.add("subnet", name="workers", network_id=network, cidr="10.20.0.0/24")
    harness.pod_settings = replace(harness.pod_settings, nested=NestedSettings(subnets=["workers"]))
    return network


def node_addresses(harness, node):
    """Return the node's own addresses, and those for the traffic that it forwards."""
    (port,) = harness.cloud.all("port", name=f"k8s-neutron-node-{node}")
    addresses = [fixed["ip_address"] for fixed in port["fixed_ips"]]
    return addresses[:2], addresses[2:]
