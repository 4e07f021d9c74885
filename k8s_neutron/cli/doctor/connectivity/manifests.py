"""The objects that a run creates. Each pod meets Pod Security's level "restricted"."""

from collections.abc import Sequence
from dataclasses import dataclass

from k8s_neutron.cli.doctor.connectivity import probes
from k8s_neutron.cli.doctor.connectivity.probes import SERVER_PORT, PacketProbe
from k8s_neutron.kube.annotation_keys import LOAD_BALANCER_KEY
from k8s_neutron.kube.client import Json
from k8s_neutron.runtime.addresses import family_of

SERVICE, SERVICE_PORT = "server", 80  # The client's program looks up this name.
POLICY = "only-allowed"
PEER_PROBE_SECONDS = 2

_RESULTS_FILE = "/dev/termination-log"
_NOBODY = 65534


@dataclass(frozen=True)
class PodMaker:
    """Builds the pods of one run."""

    image: str
    lifetime: int

    def server(self, name: str, node: str) -> Json:
        container = self._container("server", probes.SERVER, SERVER_PORT, probes.LARGE_BYTES)
        request = {"path": "/small", "port": SERVER_PORT}
        container["readinessProbe"] = {"httpGet": request, "periodSeconds": 1, "timeoutSeconds": 3}
        return self._pod(name, "server", node, [container])

    def client(self, name: str, node: str, patience: int, planned: Sequence[PacketProbe]) -> Json:
        """Return a pod that ends, with the results as its termination message."""
        arguments = probes.client_arguments(_RESULTS_FILE, patience, planned)
        container = self._container("client", probes.CLIENT, *arguments)
        return self._pod(name, "client", node, [container])

    def peer(self, name: str, node: str, addresses: Sequence[str]) -> Json:
        """Return a pod with a container for each address, which is ready while that answers."""
        containers = []
        for address in addresses:
            url = f"http://{probes.endpoint(address, SERVER_PORT)}/small"
            container = self._container(peer_container(family_of(address)), probes.IDLE)
            container["readinessProbe"] = {
                "exec": {"command": ["wget", "-q", "-Y", "off", "-O", "-", url]},
                "periodSeconds": PEER_PROBE_SECONDS,
                "timeoutSeconds": PEER_PROBE_SECONDS,
                "failureThreshold": 1,
            }
            containers.append(container)
        return self._pod(name, "peer", node, containers)

    def _container(self, name: str, program: str, *arguments: object) -> Json:
        return {
            "name": name,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",  # So a node without a registry uses its own copy.
            "command": ["sh", "-c", program, name],
            "args": list(map(str, arguments)),
            "workingDir": "/tmp",
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            "terminationMessagePath": _RESULTS_FILE,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }

    def _pod(self, name: str, role: str, node: str, containers: list[Json]) -> Json:
        return {
            "metadata": {"name": name, "labels": {"name": name, "role": role}},
            "spec": {
                "nodeName": node,
                "tolerations": [{"operator": "Exists"}],
                "restartPolicy": "Never",
                "activeDeadlineSeconds": self.lifetime,  # A killed run's pods free their ports.
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": _NOBODY,
                    "runAsGroup": _NOBODY,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "volumes": [{"name": "tmp", "emptyDir": {}}],
                "containers": containers,
            },
        }


def peer_container(family: int) -> str:
    return f"ipv{family}"


def service() -> Json:
    return {
        # With the provider amphora, a load balancer would cost a VM.
        "metadata": {"name": SERVICE, "annotations": {LOAD_BALANCER_KEY: "false"}},
        "spec": {
            "selector": {"role": "server"},
            "ports": [{"port": SERVICE_PORT, "targetPort": SERVER_PORT}],
            "ipFamilyPolicy": "PreferDualStack",
            "publishNotReadyAddresses": True,  # A failure of kubelet's probes has its own check.
        },
    }


def policy(server: str, allowed: str) -> Json:
    rule = {
        "from": [{"podSelector": {"matchLabels": {"name": allowed}}}],
        "ports": [{"protocol": "TCP", "port": SERVER_PORT}],
    }
    selector = {"matchLabels": {"name": server}}
    return {
        "metadata": {"name": POLICY},
        "spec": {"podSelector": selector, "policyTypes": ["Ingress"], "ingress": [rule]},
    }
