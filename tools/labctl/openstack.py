"""Keystone, Neutron (ML2/OVN) and Octavia on ctl, over MariaDB, with no message broker."""

import base64
import contextlib
import os
from collections.abc import Iterator
from string import Template

from . import hosts, ovn, process
from .layout import (
    BARBICAN,
    CHECKOUT,
    CTL,
    ETC,
    FILES,
    HOME,
    KEYSTONE,
    NEUTRON,
    OCTAVIA,
    OPENSTACK_VENV,
    PASSWORD,
    STATE,
)
from .rest import keystone
from .seed import register, seed_identity, seed_networks
from .service import Service, answers, command_succeeds
from .shell import Word, together, write

_BIN = OPENSTACK_VENV / "bin"
_SOCKET = "/run/mysql.sock"
_SQL = ("mariadb", "--no-defaults", "--socket", _SOCKET, "--execute")


def _config(name: str) -> list[Word]:
    return ["--config-file", ETC / f"{name}.conf"]


def _gunicorn(port: int, module: str, threads: int = 4) -> list[Word]:
    # One process: Keystone's cache and Octavia's message transport live in its memory.
    options = ["--threads", str(threads), "--timeout", "120", "--graceful-timeout", "3"]
    return [_BIN / "gunicorn", "--bind", f"{CTL}:{port}", *options, "--pythonpath", ETC, module]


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
    _gunicorn(5000, "keystone_app"),
    answers(KEYSTONE),
    {"OS_KEYSTONE_CONFIG_DIR": str(ETC)},
)
_NEUTRON = Service(
    "neutron", "ctl", [_BIN / "neutron-server", *_config("neutron")], answers(NEUTRON)
)
_OCTAVIA_AGENT = Service(
    "octavia-agent",
    "ctl",
    [_BIN / "octavia-driver-agent", *_config("octavia")],
    command_succeeds("ctl", "test", "-S", "/run/octavia/get.sock"),
)
_OCTAVIA_API = Service(
    "octavia-api",
    "ctl",
    _gunicorn(9876, "octavia_app"),
    answers(OCTAVIA),
    {
        "OCTAVIA_CONF": str(ETC / "octavia.conf"),
        "LAB_COMMAND": str(CHECKOUT / "tools/lab"),
        "K8S_NEUTRON_LAB_DIR": str(HOME),
    },
)

_BARBICAN = Service(
    "barbican",
    "ctl",
    # Barbican registers its policy rules at the first request, and a second thread may miss them.
    _gunicorn(9311, "barbican_app", threads=1),
    answers(f"{BARBICAN}/healthcheck"),
    {"BARBICAN_PASTE": str(OPENSTACK_VENV / "etc/barbican/barbican-api-paste.ini")},
)
SERVICES = (_MARIADB, _KEYSTONE, _NEUTRON, _OCTAVIA_AGENT, _OCTAVIA_API)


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
    _NEUTRON.start()


def _keystone_and_octavia_up() -> None:
    manage = [_BIN / "keystone-manage", *_config("keystone")]
    hosts.on("ctl", *manage, "db_sync")
    urls = [f"--bootstrap-{kind}-url={KEYSTONE}" for kind in ("public", "internal")]
    admin = [f"--bootstrap-password={PASSWORD}", "--bootstrap-region-id=RegionOne"]
    hosts.on("ctl", *manage, "bootstrap", *admin, *urls)
    _KEYSTONE.start()
    seed_identity()

    hosts.on("ctl", _BIN / "octavia-db-manage", *_config("octavia"), "upgrade", "head")
    # Even a no-op amphora is issued a certificate.
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"]
    hosts.on("ctl", *request, "-keyout", ETC / "amphora.key", "-out", ETC / "amphora.pem")
    _OCTAVIA_AGENT.start()
    _OCTAVIA_API.start()


def _write_configuration() -> None:
    admin = (
        f"auth_type = password\nauth_url = {KEYSTONE}\nusername = admin\npassword = {PASSWORD}\n"
        "project_name = admin\nuser_domain_id = default\nproject_domain_id = default"
    )
    for name in ("keystone", "neutron", "octavia", "barbican"):
        text = Template((FILES / f"{name}.conf").read_text()).substitute(
            admin=admin,
            barbican=BARBICAN,
            ctl=CTL,
            database=f"mysql+pymysql://root@localhost/{name}?unix_socket={_SOCKET}",
            etc=ETC,
            keystone=KEYSTONE,
            ovn=ovn.CONNECTIONS,
            state=STATE,
            venv=OPENSTACK_VENV,
        )
        write(ETC / f"{name}.conf", text)
    for module in ("keystone_app.py", "octavia_app.py", "amphora_stand_in.py", "barbican_app.py"):
        write(ETC / module, (FILES / module).read_text())
    for shipped in (CHECKOUT / "etc/neutron").iterdir():
        write(ETC / "neutron-policy.d" / shipped.name, shipped.read_text())
    (ETC / "fernet").mkdir(mode=0o700)
    for key in ("0", "1"):
        write(ETC / "fernet" / key, base64.urlsafe_b64encode(os.urandom(32)).decode(), 0o600)
