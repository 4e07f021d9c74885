"""Pods, their VIF annotations and their ports."""

import json
from dataclasses import replace

from k8s_neutron.config.extra_interfaces import ExtraInterfaceSettings
from k8s_neutron.kube.pod import VIF_ANNOTATION, pod_path


def add_labelled_pod(harness, name, labels=None, namespace="default", node="n1", ports=(), **more):
    """Add a pod. Unless labels are given, it has its name as the label app."""
    containers = [{"ports": list(ports)}]
    harness.kube.add_pod(name, node, namespace=namespace, containers=containers, **more)
    set_labels(harness, pod_path(namespace, name), {"app": name} if labels is None else labels)


def set_labels(harness, path, labels):
    found = harness.kube.objects[path]
    harness.kube.put(path, found | {"metadata": found["metadata"] | {"labels": labels}})


def start_pod(harness, name, namespace="default"):
    """Add a pod without labels, let it get its port, and return its IPv4 address."""
    harness.kube.add_pod(name, namespace=namespace)
    harness.run(5)
    return interface_of(harness, name, namespace)["addresses"][0].partition("/")[0]


def start_labelled_pods(harness, *names):
    """Add pods with their names as the label app, and return their IPv4 addresses."""
    for name in names:
        add_labelled_pod(harness, name)
    harness.run(5)
    return [pod_addresses(harness, name)[0] for name in names]


def run_pods(harness, *names, node="n1", namespace="default", seconds=10):
    """Add pods without labels and let time pass, whether or not they get ports."""
    for name in names:
        harness.kube.add_pod(name, node, namespace=namespace)
    harness.run(seconds)


def report_address(harness, name, namespace="default"):
    """Write the pod's addresses into its status, as kubelet does once the pod runs."""
    cidrs = interface_of(harness, name, namespace)["addresses"]
    status = {"podIPs": [{"ip": cidr.partition("/")[0]} for cidr in cidrs]}
    path = pod_path(namespace, name)
    harness.kube.put(path, harness.kube.objects[path] | {"status": status})


def vif_of(harness, name, namespace="default"):
    text = harness.kube.pod(name, namespace)["metadata"]["annotations"].get(VIF_ANNOTATION)
    return text and json.loads(text)


def interface_of(harness, name, namespace="default"):
    """Return the first interface in the pod's VIF annotation, or None."""
    vif = vif_of(harness, name, namespace)
    return vif and vif["interfaces"][0]


def port_of(harness, name, namespace="default"):
    """Return the port that is named after the pod, or None."""
    return next(iter(harness.cloud.all("port", name=f"{namespace}/{name}")), None)


def annotated_port(harness, name):
    """Return the port in the pod's VIF annotation. A warm port gets the pod's name only later."""
    return harness.cloud.store["port"][interface_of(harness, name)["port"]]


def pod_addresses(harness, name, namespace="default"):
    return [fixed["ip_address"] for fixed in port_of(harness, name, namespace)["fixed_ips"]]


def offer_storage(harness, **more):
    """Add a network for extra interfaces, and return its subnet."""
    network = harness.cloud.add("network", name="storage-net", mtu=1400)["id"]
    offer = ExtraInterfaceSettings(["storage-net"], **more)
    harness.pod_settings = replace(harness.pod_settings, extra_interfaces=offer)
    return harness.cloud.add("subnet", name="storage", network_id=network, cidr="10.30.0.0/24")
