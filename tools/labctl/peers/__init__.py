"""Switches the nodes between k8s-neutron and the networks that it is measured against."""

import json

from .. import kube_api, process, product
from ..layout import NODES, STATE, on_disk
from ..shell import step, wait_for, write
from . import bridge, kuryr

__all__ = ["NAMES", "OURS", "current", "kuryr", "switch"]

OURS = "k8s-neutron"
NAMES = ("bridge", "kuryr", OURS)

_PEERS = {"bridge": bridge, "kuryr": kuryr}
_CONFIG = "/etc/cni/net.d/00-peer.conflist"  # It sorts before ours.
_IN_USE = STATE / "peer.json"


def current() -> str:
    return str(json.loads(_IN_USE.read_text())["name"]) if _IN_USE.exists() else OURS


def switch(name: str) -> None:
    """Pods of k8s-neutron run on. Those of a peer go with it, since only it can clean them up."""
    if name != current():
        step(f"Switching the nodes to {name}")
        _leave()
        if name != OURS:
            _enter(name)
    if name == OURS:
        product.up()


def _leave() -> None:
    if not _IN_USE.exists():
        return
    in_use = json.loads(_IN_USE.read_text())

    def its_pods() -> list[str]:
        return [path for uid, path in _pods().items() if uid not in in_use["earlier"]]

    # Not all that there are by then: a Deployment replaces its pods at once.
    doomed = set(its_pods())
    for path in doomed:
        kube_api.call("DELETE", path)
    wait_for(f"the pods of {in_use['name']} to go", lambda: doomed.isdisjoint(its_pods()))
    for node in NODES:
        on_disk(node, _CONFIG).unlink(missing_ok=True)
    _PEERS[in_use["name"]].down()
    _IN_USE.unlink()


def _enter(name: str) -> None:
    write(_IN_USE, json.dumps({"name": name, "earlier": list(_pods())}))
    for service in product.SERVICES:
        process.stop(service.name)
    _PEERS[name].up()
    for node in NODES:
        chain = {"cniVersion": "0.3.1", "name": name, "plugins": [_PEERS[name].plugin(node)]}
        write(on_disk(node, _CONFIG), json.dumps(chain))


def _pods() -> dict[str, str]:
    """Paths by UID."""
    found = (pod["metadata"] for pod in (kube_api.call("GET", "pods") or {})["items"])
    return {
        metadata["uid"]: f"namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        for metadata in found
    }
