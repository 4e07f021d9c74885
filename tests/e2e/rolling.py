"""A Deployment whose pods are replaced, and the steady requests that it must answer meanwhile."""

import contextlib
import threading

from tests.e2e import lab
from tests.e2e.pod import LABEL, manifest
from tools.labctl import kube_api
from tools.labctl.kubernetes import kubectl

_DEPLOYMENTS = f"/apis/apps/v1/namespaces/{lab.NAMESPACE}/deployments"


class Deployment:
    """Its two pods serve the page "old" at port 8080, and after the update "new"."""

    def __init__(self, name, pre_stop_seconds):
        self.name, self.labels = name, {LABEL: "", "app": name}
        script = "mkdir /w; echo $VERSION >/w/index.html; exec httpd -f -p 8080 -h /w"
        container = {
            "env": [{"name": "VERSION", "value": "old"}],
            "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
            "lifecycle": {"preStop": {"sleep": {"seconds": pre_stop_seconds}}},
        }
        template = manifest(None, None, script, container=container, labels=self.labels)
        template["spec"]["terminationGracePeriodSeconds"] = pre_stop_seconds + 1
        spec = {
            "replicas": 2,
            "selector": {"matchLabels": self.labels},
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {"metadata": {"labels": self.labels}, "spec": template["spec"]},
        }
        lab.create(_DEPLOYMENTS, {"metadata": {"name": name}, "spec": spec})

    def await_rollout(self):
        which = "-n", lab.NAMESPACE, f"deployment/{self.name}"
        kubectl("rollout", "status", *which, "--timeout=150s")

    def update(self):
        """Returns once the old pods are gone."""
        pods = f"namespaces/{lab.NAMESPACE}/pods"
        old = lab.get(pods, labelSelector=f"app={self.name}")["items"]
        kubectl("set", "env", "-n", lab.NAMESPACE, f"deployment/{self.name}", "VERSION=new")
        for pod in old:
            path = f"{pods}/{pod['metadata']['name']}"
            lab.eventually("an old pod to go", lambda path=path: not lab.get(path), 180)

    def delete(self):
        kube_api.call("DELETE", f"{_DEPLOYMENTS}/{self.name}")


@contextlib.contextmanager
def steadily(request):
    """Yields the list of the results."""
    heard, ending = [], threading.Event()

    def repeat():
        for _ in range(20_000):
            heard.append(request())
            if ending.wait(0.02):
                return

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield heard
    finally:
        ending.set()
        thread.join()
