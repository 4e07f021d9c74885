"""A pod that a test has made."""

import json
import re

from tests.e2e import lab
from tools.labctl import hosts
from tools.labctl.kubernetes import kubectl

ANNOTATION = "k8s-neutron.io/vif"
LABEL = "k8s-neutron-e2e"
IDLE = 'trap "exit 0" TERM; sleep 3600 & wait'
SERVE = f"mkdir -p /w; hostname >/w/index.html; httpd -p 8080 -h /w; {IDLE}"
PROBED = {
    "startupProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 120},
    "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
}


_SYSTEM = ("usr", "lib", "lib64")


def python(program, *more_folders):
    """What makes a pod run a program with the machine's Python, which busybox lacks."""
    paths = [*(f"/{folder}" for folder in _SYSTEM), *map(str, more_folders)]
    mounts = [{"name": f"v{n}", "mountPath": p, "readOnly": True} for n, p in enumerate(paths)]
    return {
        "container": {"command": ["/usr/bin/python3", "-Ic", program], "volumeMounts": mounts},
        "volumes": [{"name": f"v{n}", "hostPath": {"path": p}} for n, p in enumerate(paths)],
    }


def manifest(
    name,
    node,
    script=IDLE,
    annotations=None,
    namespace=lab.NAMESPACE,
    container=(),
    labels=None,
    **spec,
):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels or {LABEL: ""},
            "annotations": annotations or {},
        },
        "spec": {
            "nodeName": node,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
            "dnsPolicy": "Default",
            "containers": [
                {
                    "name": "main",
                    "image": "busybox:lab",
                    "command": ["sh", "-c", script],
                    **dict(container),
                }
            ],
            **spec,
        },
    }


class Pod:
    def __init__(self, name, node, namespace=lab.NAMESPACE):
        self.namespace = namespace
        self.name = name
        self.node = node

    @classmethod
    def create(cls, wanted):
        metadata = wanted["metadata"]
        lab.create(f"namespaces/{metadata['namespace']}/pods", wanted)
        return cls(metadata["name"], wanted["spec"]["nodeName"], metadata["namespace"])

    def read(self):
        return lab.get(f"namespaces/{self.namespace}/pods/{self.name}")

    def ready(self):
        def is_ready():
            conditions = ((self.read() or {}).get("status") or {}).get("conditions", ())
            return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)

        lab.eventually(f"{self.name} to be ready", is_ready, 150)
        return self

    def ended(self):
        def phase():
            now = self.read()["status"]["phase"]
            return now if now in ("Succeeded", "Failed") else None

        return lab.eventually(f"{self.name} to end", phase, 150)

    def delete(self, *flags):
        kubectl("delete", "-n", self.namespace, "pod", self.name, "--timeout=90s", *flags)

    @property
    def uid(self):
        return self.read()["metadata"]["uid"]

    @property
    def ip(self):
        return self.read()["status"]["podIP"]

    @property
    def ips(self):
        return [entry["ip"] for entry in self.read()["status"]["podIPs"]]

    def annotation(self):
        return ((self.read() or {}).get("metadata", {}).get("annotations") or {}).get(ANNOTATION)

    def annotate(self, text):
        change = json.dumps({"metadata": {"annotations": {ANNOTATION: text}}})
        kubectl("patch", "-n", self.namespace, "pod", self.name, "--type=merge", "-p", change)

    def interface(self):
        text = lab.eventually(f"the annotation of {self.name}", self.annotation)
        return json.loads(text)["interfaces"][0]

    def ports(self):
        return lab.ports_named(f"{self.namespace}/{self.name}")

    def port(self):
        """A warm one gets its name after the pod's start."""
        (only,) = lab.eventually(f"the port of {self.name}", self.ports)
        return only

    def run(self, *argv):
        return kubectl("exec", "-n", self.namespace, self.name, "--", *argv)

    def warnings(self):
        return lab.warnings(self.uid)

    def warning(self, reason):
        return lab.eventually(f"{reason} on {self.name}", lambda: self.warnings().get(reason))

    def sandbox(self):
        """The id and pid of its running sandbox, or None."""
        ctr = ("ctr", "--namespace", "k8s.io")
        labels = f'labels."io.kubernetes.pod.name"=={self.name}'
        labels += f',labels."io.kubernetes.pod.namespace"=={self.namespace}'
        labels += ',labels."io.cri-containerd.kind"==sandbox'
        tasks = dict(re.findall(r"(\w+) +(\d+) +RUNNING", hosts.on(self.node, *ctr, "tasks", "ls")))
        ids = hosts.on(self.node, *ctr, "containers", "ls", "-q", labels).split()
        return next(
            (
                (container_id, int(tasks[container_id]))
                for container_id in ids
                if container_id in tasks
            ),
            None,
        )

    @property
    def netns(self):
        return f"/proc/{self.sandbox()[1]}/ns/net"
