"""Nova, Placement and Glance on ctl, and nova-compute on each node."""

import re
from collections.abc import Callable
from pathlib import Path

from . import cgroups, hosts, libvirt, nova_image, openstack, process, rabbitmq, seed
from . import install as installing
from .layout import (
    ADDRESS,
    CLOUD_CA,
    CONDA,
    CTL,
    ETC,
    FILES,
    INSTALLED,
    KEYSTONE,
    NODES,
    STATE,
    TOOLS_VENV,
    filled,
    on_disk,
)
from .nova_image import GLANCE
from .rest import Api
from .service import Service, answers
from .shell import Word, run, step, together, write

NOVA = f"https://{CTL}:8774/v2.1"
PLACEMENT = f"https://{CTL}:8778"
FLAVOR = "tiny"

api = Api(NOVA)
placement = Api(PLACEMENT)

_VENV = INSTALLED / "nova"
_BIN = _VENV / "bin"
_PINS = FILES / "nova-requirements.txt"
_CONFIG = (f"--config-file={ETC}/nova.conf", f"--config-file={ETC}/nova-databases.conf")
_TRUST = {"REQUESTS_CA_BUNDLE": CLOUD_CA}
# nova-compute logs this, with its pid, once it has plugged its VMs again and takes requests.
_READY = re.compile(rb" (\d+) DEBUG nova.service .* Join ServiceGroup")


def _api(name: str, port: int, module: str, url: str, **env: str) -> Service:
    argv = openstack.gunicorn(port, module, "--access-logfile=-", "--keep-alive=900", folder=_BIN)
    return Service(name, "ctl", argv, answers(url), {**_TRUST, **env})


def _compute_config(node: str) -> list[Word]:
    return [_CONFIG[0], f"--config-file={ETC}/nova-compute-{node}.conf"]


def _has_reported(name: str) -> Callable[[], bool]:
    """Nova's API calls a service up for a minute after its death, so only its log can tell."""

    def check() -> bool:
        pids = _READY.findall(process.log_file(name).read_bytes())
        return not cgroups.members(name).isdisjoint(map(int, pids))

    return check


_GLANCE = _api(
    "glance", 9292, "glance.wsgi.api", GLANCE + "/healthcheck", OS_GLANCE_CONFIG_DIR=str(ETC)
)
_PLACEMENT = _api(
    "placement", 8778, "placement.wsgi.api", PLACEMENT, OS_PLACEMENT_CONFIG_DIR=str(ETC)
)
_NOVA_API = _api(
    "nova-api",
    8774,
    "nova_app",
    NOVA.removesuffix("v2.1"),
    OS_NOVA_CONFIG_FILES=f"{_VENV}/etc/nova/api-paste.ini;{ETC}/nova.conf;{ETC}/nova-databases.conf",
)
_WORKERS = tuple(
    Service(name, "ctl", [_BIN / name, *_CONFIG], env=_TRUST)
    for name in ("nova-conductor", "nova-scheduler")
)
_COMPUTES = tuple(
    Service(
        f"nova-compute-{node}",
        node,
        [*libvirt.AS_INSTALLED, _BIN / "nova-compute", *_compute_config(node)],
        _has_reported(f"nova-compute-{node}"),
        _TRUST,
    )
    for node in NODES
)
SERVICES = (_GLANCE, _PLACEMENT, _NOVA_API, *_WORKERS, *libvirt.SERVICES, *_COMPUTES)


def install() -> None:
    libvirt.install()
    installing.part("Nova, Placement and Glance", _VENV, _PINS.read_text(), _make_venv)


def _make_venv() -> None:
    """The build of libvirt-python needs libvirt's headers."""
    installing.uv("venv", "--allow-existing", "--python", CONDA / "bin/python3.11", _VENV)
    pip: list[Word] = [TOOLS_VENV / "bin/uv", "--quiet", "pip", "install", "--compile-bytecode"]
    env = {**installing.uv_environment(), "CFLAGS": "-O0"}
    run(*libvirt.AS_INSTALLED, *pip, "--python", _BIN / "python", "-r", _PINS, env=env)


def instance_folder(node: str, server_id: str) -> Path:
    return on_disk(node, "nova") / "instances" / server_id


def _manage(*argv: str) -> str:
    trust = [f"{name}={value}" for name, value in _TRUST.items()]
    return hosts.on("ctl", "env", *trust, _BIN / "nova-manage", *_CONFIG, *argv)


def up() -> None:
    step("Starting Nova, Placement, Glance and libvirt")
    _write_configuration()
    for name in ("glance", "placement", "nova", "nova_api", "nova_cell0"):
        openstack.sql(f"create database {name}")
    # Only the role "service" may send Nova the events of ports.
    seed.add_user(seed.project_id("admin"), "nova", "admin", "service")
    seed.register("glance", "image", GLANCE)
    seed.register("placement", "placement", PLACEMENT)
    seed.register("nova", "compute", NOVA)
    together(_glance_up, _databases_up, _PLACEMENT.start, libvirt.up)
    _WORKERS[0].start()
    together(*(service.start for service in (_NOVA_API, *_WORKERS, *_COMPUTES)))
    _manage("cell_v2", "discover_hosts")
    api.create("flavor", id=FLAVOR, name=FLAVOR, vcpus=1, ram=256, disk=1)


def _glance_up() -> None:
    hosts.on("ctl", _BIN / "glance-manage", "--config-file", ETC / "glance-api.conf", "db", "sync")
    _GLANCE.start()
    nova_image.upload()


def _databases_up() -> None:
    _manage("api_db", "sync")
    _manage("cell_v2", "map_cell0", "--database_connection", openstack.database_url("nova_cell0"))
    _manage("cell_v2", "create_cell", "--name", "cell1")
    _manage("db", "sync")


def _write_configuration() -> None:
    for name in ("nova", "nova-databases", "placement", "glance-api"):
        text = filled(
            f"{name}.conf",
            api_database=openstack.database_url("nova_api"),
            broker=rabbitmq.TRANSPORT_URL,
            database=openstack.database_url(name.partition("-")[0]),
            keystone=KEYSTONE,
            state=STATE,
            user=openstack.credentials("nova"),
            venv=_VENV,
        )
        write(ETC / f"{name}.conf", text)
    for node in NODES:
        state = on_disk(node, "nova")
        (state / "instances").mkdir(parents=True, exist_ok=True)
        privsep = " ".join(map(str, (_BIN / "privsep-helper", *_compute_config(node))))
        text = filled("nova-compute.conf", address=ADDRESS[node], privsep=privsep, state=state)
        write(ETC / f"nova-compute-{node}.conf", text)
