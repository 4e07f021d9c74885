"""Keystone, Neutron and Octavia on ctl, over MariaDB."""

import base64
import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from . import agents, hosts, ovn, process
from .layout import (
    BARBICAN,
    CHECKOUT,
    CLOUD_CA,
    CTL,
    ETC,
    FILES,
    HOME,
    KEYSTONE,
    NEUTRON,
    OCTAVIA,
    OPENSTACK_VENV,
    PASSWORD,
    PKI,
    PROFILE,
    STATE,
    filled,
)
from .profiles import OLDEST
from .rest import keystone
from .seed import register, seed_identity, seed_networks
from .service import Service, answers, command_succeeds
from .shell import Word, together, write

_BIN = OPENSTACK_VENV / "bin"
_SOCKET = "/run/mysql.sock"
_SQL = ("mariadb", "--no-defaults", "--socket", _SOCKET, "--execute")
_TLS = [f"--certfile={PKI}/openstack.crt", f"--keyfile={PKI}/openstack.key"] if CLOUD_CA else []
# For calls between the services, in place of the trust store of their machine.
_TRUST = {"REQUESTS_CA_BUNDLE": CLOUD_CA} if CLOUD_CA else {}
_NEUTRON_WORKERS = 2
_POLICIES = ETC / "neutron-policy.d"
_QOS_POLICY = CHECKOUT / "etc/neutron/k8s-neutron-qos.yaml"
_PROJECTS_POLICY = CHECKOUT / "etc/neutron/k8s-neutron-projects.yaml"
_DROPS_POLICY = CHECKOUT / "etc/neutron/k8s-neutron-drops.yaml"


def _config(name: str) -> list[Word]:
    return ["--config-file", ETC / f"{name}.conf"]


def gunicorn(
    port: int, module: str, *more: str, threads: int = 4, folder: Path = _BIN
) -> list[Word]:
    # One process by default: Keystone's cache and Octavia's message transport live in its memory.
    options = [
        "--threads",
        str(threads),
        "--timeout",
        "120",
        "--graceful-timeout",
        "3",
        *_TLS,
        *more,
    ]
    return [folder / "gunicorn", "--bind", f"{CTL}:{port}", *options, "--pythonpath", ETC, module]


_MARIADB = Service(
    "mariadb",
    "ctl",
    [
        "mariadbd",
        "--no-defaults",
        "--user=root",
        "--skip-ssl",  # On a unix socket it only costs time, and a busy machine then times out.
        f"--datadir={STATE}/mysql",
        f"--socket={_SOCKET}",
        "--skip-networking",
        "--character-set-server=utf8",
        "--collation-server=utf8_general_ci",
        "--innodb-flush-log-at-trx-commit=0",  # The data is disposable.
        "--loose-innodb-snapshot-isolation=OFF",  # MariaDB 11.6 on: OpenStack expects it off.
    ],
    command_succeeds("ctl", *_SQL, "select 1"),
)
_KEYSTONE = Service(
    "keystone",
    "ctl",
    gunicorn(5000, "keystone_app"),
    answers(KEYSTONE),
    {"OS_KEYSTONE_CONFIG_DIR": str(ETC)},
)
_NEUTRON_SERVER = Service(
    "neutron", "ctl", [_BIN / "neutron-server", *_config("neutron")], answers(NEUTRON), _TRUST
)
_NEUTRON_API = Service(
    "neutron",
    "ctl",
    gunicorn(
        9696,
        "neutron_app",
        f"--workers={_NEUTRON_WORKERS}",
        "--access-logfile=-",
        "--keep-alive=900",  # This limit and the next are those of neutron-server.
        "--limit-request-line=8190",
    ),
    answers(NEUTRON),
    {
        "OS_NEUTRON_CONFIG_FILES": str(ETC / "neutron.conf"),
        "ASGI_WORKERS": str(_NEUTRON_WORKERS),  # Neutron can ask only uWSGI and mod_wsgi.
        "TMPDIR": "/run",  # The workers elect their first in a file, which they never delete.
        **_TRUST,
    },
)
_NEUTRON_HELPERS = tuple(
    Service(name, "ctl", [_BIN / program, *_config("neutron")], env=_TRUST)
    for name, program in (
        ("neutron-periodic", "neutron-periodic-workers"),
        ("neutron-rpc", "neutron-rpc-server")
        if PROFILE.agent_firewall
        else ("neutron-maintenance", "neutron-ovn-maintenance-worker"),
    )
)
NEUTRON_SERVICES = (
    (_NEUTRON_SERVER,) if PROFILE.has_neutron_server else (_NEUTRON_API, *_NEUTRON_HELPERS)
)
_OCTAVIA_AGENT = Service(
    "octavia-agent",
    "ctl",
    [_BIN / "octavia-driver-agent", *_config("octavia")],
    command_succeeds("ctl", "test", "-S", "/run/octavia/get.sock"),
    _TRUST,
)
_OCTAVIA_API = Service(
    "octavia-api",
    "ctl",
    gunicorn(9876, "octavia_app"),
    answers(OCTAVIA),
    {
        "OCTAVIA_CONF": str(ETC / "octavia.conf"),
        "LAB_COMMAND": str(CHECKOUT / "tools/lab"),
        "K8S_NEUTRON_LAB_DIR": str(HOME),
        **_TRUST,
    },
)

_BARBICAN = Service(
    "barbican",
    "ctl",
    # Barbican registers its policy rules at the first request, and a second thread may miss them.
    gunicorn(9311, "barbican_app", threads=1),
    answers(f"{BARBICAN}/healthcheck"),
    {"BARBICAN_PASTE": str(OPENSTACK_VENV / "etc/barbican/barbican-api-paste.ini"), **_TRUST},
)
OCTAVIA_SERVICES = (_OCTAVIA_AGENT, _OCTAVIA_API) if PROFILE.has_octavia else ()
SERVICES = (_MARIADB, _KEYSTONE, *NEUTRON_SERVICES, *OCTAVIA_SERVICES)


def sql(statement: str) -> str:
    return hosts.on("ctl", *_SQL, statement)


@contextlib.contextmanager
def with_barbican() -> Iterator[None]:
    """Many clouds have none, and neither has the lab but for this. A login shows the change."""
    sql("create database if not exists barbican")
    write(STATE / "barbican.conf", (ETC / "barbican.conf").read_text())  # It looks in $HOME.
    with contextlib.ExitStack() as undo:
        undo.callback(process.stop, _BARBICAN.name)
        _BARBICAN.start()
        service = register("barbican", "key-manager", BARBICAN)
        undo.callback(keystone.call, "DELETE", f"services/{service}")
        yield


def with_qos_policy() -> contextlib.AbstractContextManager[None]:
    """Neutron has the policy file that bandwidth limits need, whether or not the profile has."""
    return _with_policy(_QOS_POLICY, is_needed=not PROFILE.has_qos_policy)


def with_projects_policy() -> contextlib.AbstractContextManager[None]:
    """Neutron 2024.2 has the policy file that load balancers in tenant projects need."""
    return _with_policy(_PROJECTS_POLICY, is_needed=PROFILE is OLDEST)


def with_drops_policy() -> contextlib.AbstractContextManager[None]:
    """Neutron has the policy file that k8s-neutron drops needs."""
    return _with_policy(_DROPS_POLICY, is_needed=True)


@contextlib.contextmanager
def _with_policy(file: Path, is_needed: bool) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if is_needed:
            undo.callback(_restart_neutron_api, (_POLICIES / file.name).unlink)
            _restart_neutron_api(partial(_add_policy, file))
        yield


def _add_policy(file: Path) -> None:
    write(_POLICIES / file.name, file.read_text())


def _restart_neutron_api(change: Callable[[], None]) -> None:
    process.stop(NEUTRON_SERVICES[0].name)
    change()
    NEUTRON_SERVICES[0].start()


def up() -> None:
    _write_configuration()
    install = ["mariadb-install-db", "--no-defaults", "--force", "--skip-test-db"]
    hosts.on("ctl", *install, f"--datadir={STATE}/mysql")
    _MARIADB.start()
    for name in ("keystone", "neutron", "octavia"):
        sql(f"create database {name}")
    together(_neutron_up, _keystone_and_octavia_up)
    seed_networks()


def _neutron_up() -> None:
    hosts.on("ctl", _BIN / "neutron-db-manage", *_config("neutron"), "upgrade", "heads")
    for service in NEUTRON_SERVICES:
        service.start()


def _keystone_and_octavia_up() -> None:
    manage = [_BIN / "keystone-manage", *_config("keystone")]
    hosts.on("ctl", *manage, "db_sync")
    urls = [f"--bootstrap-{kind}-url={KEYSTONE}" for kind in ("public", "internal")]
    admin = [f"--bootstrap-password={PASSWORD}", "--bootstrap-region-id=RegionOne"]
    hosts.on("ctl", *manage, "bootstrap", *admin, *urls)
    _KEYSTONE.start()
    seed_identity()
    if PROFILE.has_octavia:
        _octavia_up()


def _octavia_up() -> None:
    hosts.on("ctl", _BIN / "octavia-db-manage", *_config("octavia"), "upgrade", "head")
    # Even a no-op amphora is issued a certificate.
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"]
    hosts.on("ctl", *request, "-keyout", ETC / "amphora.key", "-out", ETC / "amphora.pem")
    _OCTAVIA_AGENT.start()
    _OCTAVIA_API.start()


def credentials(user: str) -> str:
    """Options for a user of the project admin."""
    return (
        f"auth_type = password\nauth_url = {KEYSTONE}\nusername = {user}\npassword = {PASSWORD}\n"
        "project_name = admin\nuser_domain_id = default\nproject_domain_id = default"
    )


def database_url(name: str) -> str:
    return f"mysql+pymysql://root@localhost/{name}?unix_socket={_SOCKET}"


def _write_configuration() -> None:
    with_ovn = (FILES / "neutron-ovn.conf").read_text() + ovn.CONNECTIONS
    for name in ("keystone", "neutron", "octavia", "barbican"):
        text = filled(
            f"{name}.conf",
            admin=credentials("admin"),
            backend=agents.neutron_settings() if PROFILE.agent_firewall else with_ovn,
            barbican=BARBICAN,
            ctl=CTL,
            database=database_url(name),
            etc=ETC,
            has_nova=PROFILE.has_nova,
            keystone=KEYSTONE,
            nova=credentials("nova"),
            ovn=ovn.CONNECTIONS,
            state=STATE,
            venv=OPENSTACK_VENV,
        )
        write(ETC / f"{name}.conf", text)
    for module in (*FILES.glob("*_app.py"), FILES / "amphora_stand_in.py"):
        write(ETC / module.name, module.read_text())
    _POLICIES.mkdir()
    if PROFILE.has_qos_policy:
        _add_policy(_QOS_POLICY)
    (ETC / "fernet").mkdir(mode=0o700)
    for key in ("0", "1"):
        write(ETC / "fernet" / key, base64.urlsafe_b64encode(os.urandom(32)).decode(), 0o600)
