"""A fake Kubernetes as a tenant sees it, and kubectl neutron on top of that."""

from k8s_neutron.cli import show, trace
from k8s_neutron.cli.snapshot import SnapshotWithoutCloud
from k8s_neutron.cli.tenant_view import TenantView
from k8s_neutron.cmd import kubectl
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.cluster_policy import API

_PARSER = kubectl.parser()


class TenantKube:
    """Reads all in its namespaces, and these kinds in the whole cluster. It cannot write."""

    def __init__(self, kube, namespaces=("default",), kinds=("clusternetworkpolicies",), denied=()):
        self._kube, self._namespaces, self._kinds, self._denied = kube, namespaces, kinds, denied

    def get(self, path, query=None):
        if path == f"/apis/{API}":
            return {"resources": [{"name": "clusternetworkpolicies"}]}
        namespace = path.partition("/namespaces/")[2].partition("/")[0]
        kind = path.rpartition("/")[2]
        if kind in self._denied or not (namespace in self._namespaces or kind in self._kinds):
            raise KubeError(403, "forbidden")
        return self._kube.get(path, query)


def ask(kube, line, namespace="default"):
    args = _PARSER.parse_args([*line.split(), "-n", namespace])
    answer = show.answer if args.command == "show" else trace.answer
    return answer(SnapshotWithoutCloud(TenantView(kube, namespace)), args)
