"""k8s-neutron in pods, installed from the Helm chart the way docs/in-cluster.md tells.

It takes the place of the module product, and has the same SERVICES, up, address and operator.
"""

import configparser
import json
import shutil
from collections.abc import Iterable

from . import hosts, images, kube_api, product, product_image
from .kubernetes import kubectl
from .layout import (
    ADDRESS,
    CHECKOUT,
    CLOUD_CA,
    CONTROL_PLANE,
    DROP_INS,
    KEYSTONE,
    KUBECONFIG,
    NODES,
    PASSWORD,
    POOLS,
    STATE,
    on_disk,
)
from .rest import Json
from .seed import CONTROLLER_USER, POD_NETWORK, PROJECT
from .service import answers
from .shell import LabError, Word, run, step, write
from .workload import Workload

_NAME = "k8s-neutron"  # Of the release and of its namespace.
_FOLDER = STATE / "chart"
_VALUES = _FOLDER / "values.json"  # Those that Helm has accepted last.
_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{_NAME}/leases/k8s-neutron-controller"


def _leader() -> str:
    """Its node, if there is a leader."""
    spec = (kube_api.call("GET", _LEASE) or {}).get("spec", {})
    return str(spec.get("holderIdentity") or "").partition("_")[0]


def _are_controllers_ready() -> bool:
    return bool(_leader()) and all(answers(f"http://{ADDRESS[n]}:8082/ready")() for n in NODES)


def _reconfigure_controllers() -> None:
    if _upgrade(_deployed()["image"]):
        # Or a rolling update would first start a pod of the old template.
        old = "replicaset", f"--selector={_CONTROLLER.selector}", "--cascade=foreground"
        kubectl("delete", "-n", _NAME, *old)


def _reconfigure_daemons() -> None:
    if _upgrade(_deployed()["image"]):
        kubectl("rollout", "status", "-n", _NAME, "daemonset/k8s-neutron-daemon")


# Both replicas. Their options are kept on ctl, as those of a process there are.
_CONTROLLER = Workload(
    "controller",
    "ctl",
    ready=_are_controllers_ready,
    namespace=_NAME,
    selector="app.kubernetes.io/name=k8s-neutron-controller",
    nodes=NODES,
    before_launch=_reconfigure_controllers,
)
_DAEMONS = {
    node: Workload(
        f"daemon-{node}",
        node,
        ready=answers(f"http://{ADDRESS[node]}:8090/ready"),
        namespace=_NAME,
        selector="app.kubernetes.io/name=k8s-neutron-daemon",
        nodes=[node],
        before_launch=_reconfigure_daemons,
    )
    for node in NODES
}
SERVICES = (_CONTROLLER, *_DAEMONS.values())


def address(host: str) -> str:
    """Where the process that belongs to a host serves its health and metrics."""
    return ADDRESS[(_leader() or CONTROL_PLANE) if host == "ctl" else host]


def operator(host: str) -> list[Word]:
    """The host to run on, and the words that run k8s-neutron as the given host would."""
    pods = _DAEMONS.get(host, _CONTROLLER).pods()
    if not pods:
        raise LabError(f"No pod of k8s-neutron runs for {host}. See: tools/lab status")
    inside = "exec", "-n", _NAME, pods[0]["metadata"]["name"], "--", "k8s-neutron"
    return ["ctl", "kubectl", f"--kubeconfig={KUBECONFIG}", *inside]


def up() -> None:
    """Deploys the checkout's image, unless it is what runs already."""
    image = f"{product_image.NAME}:{product_image.version()[:12]}"
    if image != _deployed().get("image"):
        step("Deploying k8s-neutron with Helm")
        images.publish_archive(image, product_image.ARCHIVE)
        for service in SERVICES:
            service.label_nodes()
        if _deployed():
            _upgrade(image, "--wait")
        else:
            _install(image)
    for service in SERVICES:
        service.start()
    product.await_cluster()


def _install(image: str) -> None:
    login = {
        "auth_url": KEYSTONE,
        "username": CONTROLLER_USER,
        "password": PASSWORD,
        "project_name": PROJECT,
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }
    write(_FOLDER / "clouds.yaml", json.dumps({"clouds": {"lab": {"auth": login}}}), 0o600)
    shutil.copy(CLOUD_CA, _FOLDER / "ca.crt")
    kubectl("label", "node", CONTROL_PLANE, "k8s-neutron.io/vif-driver=neutron-vif")
    kubectl("create", "namespace", _NAME)
    files = (f"--from-file={_FOLDER / name}" for name in ("clouds.yaml", "ca.crt"))
    kubectl("-n", _NAME, "create", "secret", "generic", "k8s-neutron-cloud", *files)
    product.annotate_namespaces()
    _helm("install", _values(image), "--wait")
    product.route_ipv6_back()


def _upgrade(image: str, *flags: str) -> bool:
    """Tells whether a value has changed."""
    values = _values(image)
    if values == _deployed():
        return False
    _helm("upgrade", values, *flags)
    return True


def _helm(verb: str, values: Json, *flags: str) -> None:
    chart = CHECKOUT / "etc/helm/k8s-neutron"
    command: list[Word] = ["helm", verb, _NAME, chart, "-n", _NAME, "-f", "-", "--timeout=15m"]
    env = hosts.service_environment() | {"KUBECONFIG": str(KUBECONFIG)}
    run(*hosts.enter("ctl"), *command, *flags, stdin=json.dumps(values), env=env)
    write(_VALUES, json.dumps(values))


def _deployed() -> Json:
    values: Json = json.loads(_VALUES.read_text()) if _VALUES.exists() else {}
    return values


def _values(image: str) -> Json:
    options = _options(["ctl"])
    return {
        "image": image,
        "cloud": {"caFile": "ca.crt"},
        "bootstrap": {
            "enabled": not options,  # Or bootstrap would build on a test's own networks.
            "pools": list(POOLS),
            "offers": [POD_NETWORK],
            "freeGateway": "take",
        },
        # With the chart's small requests, a start takes minutes on a busy machine.
        "controller": {
            "nodeSelector": _CONTROLLER.node_selector,
            "options": options,
            "resources": {"requests": {"cpu": "500m"}},
        },
        "daemon": {
            "nodeSelector": _DAEMONS[NODES[0]].node_selector,
            "options": _options(NODES),
            "resources": {"requests": {"cpu": "300m"}},
        },
    }


def _options(of_hosts: Iterable[str]) -> Json:
    """Those that a process would read from these hosts' further configuration files."""
    parser = configparser.ConfigParser(strict=False, interpolation=None, default_section="")
    parser.read(
        file for host in of_hosts for file in sorted(on_disk(host, DROP_INS).glob("*.conf"))
    )
    return {section: dict(parser[section]) for section in parser.sections()}
