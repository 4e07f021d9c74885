"""Plans the removal of what k8s-neutron install has written, on this host and in the cluster."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from k8s_neutron.cli.install import clouds_yaml, manifests
from k8s_neutron.cli.install.host import CONTROLLER, DAEMON, Host, file_errors
from k8s_neutron.cli.install.tokens import Token
from k8s_neutron.cli.install.units import Unit
from k8s_neutron.cli.plan import CHANGE, DELETE, LEAVE, PlanStep
from k8s_neutron.kube.client import Kube, KubeError, find


def files(host: Host, process: str) -> list[PlanStep]:
    """Return the steps for one process. What both share stays while the other has its unit."""
    unit, other = (Unit(host, name) for name in (process, _other(process)))
    with file_errors():
        recorded = host.recorded()
        own = {unit.path, Token(host, process).path}
        if process == CONTROLLER:
            own |= {host.directory / name for name in clouds_yaml.FILE_NAMES}
        chosen = [path for path in recorded if path in own or not other.path.exists()]
        # The unit goes first, and the configuration last, since a second run needs that.
        chosen.sort(key=lambda path: (path != unit.path, path == host.config_file))
        return [_file_step(host, unit, path) for path in chosen]


def objects(admin: Kube) -> Iterator[PlanStep]:
    """Yield a step for each object of the manifests. The Namespace takes its own objects along."""
    for obj in reversed(list(manifests.objects())):
        path, metadata = manifests.path_of(obj), obj["metadata"]
        if "namespace" not in metadata and find(admin, path):
            delete = partial(_delete_if_exists, admin, path)
            yield PlanStep(DELETE, obj["kind"], metadata["name"], "", run=delete, is_final=True)


def _other(process: str) -> str:
    return DAEMON if process == CONTROLLER else CONTROLLER


def _file_step(host: Host, unit: Unit, path: Path) -> PlanStep:
    step = partial(PlanStep, id=str(path), name="", is_final=True)
    if path == unit.path and host.may_replace(path):
        return step(DELETE, "unit", note="The unit is stopped first", run=unit.remove)
    if path == unit.path:
        return step(
            CHANGE, "unit", note="It has been edited, and is only disabled", run=unit.disable
        )
    if not host.may_replace(path):
        return step(LEAVE, "file", note="It has been edited")
    kind = "configuration" if path == host.config_file else "file"
    return step(DELETE, kind, run=partial(host.remove, path))


def _delete_if_exists(admin: Kube, path: str) -> None:
    try:
        admin.delete(path)
    except KubeError as error:
        if error.status != 404:
            raise
