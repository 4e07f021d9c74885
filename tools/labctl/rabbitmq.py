"""RabbitMQ on ctl, for the OpenStack services that talk to agents."""

import socket

from . import install as installing
from .layout import CTL, ETC, INSTALLED, PASSWORD, STATE
from .service import Service
from .shell import write

_PORT = 5672
TRANSPORT_URL = f"rabbit://lab:{PASSWORD}@{CTL}:{_PORT}/"

_HOME = INSTALLED / "rabbitmq"
_ERLANG = _HOME / "usr/lib/erlang"
_ERLANG_PARTS = """
    asn1 base crypto eldap inets mnesia os-mon parsetools public-key runtime-tools ssl syntax-tools
    tools xmerl
""".split()
_PACKAGES = ("rabbitmq-server", *(f"erlang-{name}" for name in _ERLANG_PARTS))
_CONFIG = ETC / "rabbitmq.conf"
# One scheduler, which sleeps when it has no work.
_QUIET = "+S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"


def _is_listening() -> bool:
    """RabbitMQ opens its port last, when its user exists."""
    with socket.socket() as client:
        return client.connect_ex((CTL, _PORT)) == 0


SERVICE = Service(
    "rabbitmq",
    "ctl",
    [_HOME / "usr/lib/rabbitmq/bin/rabbitmq-server"],
    _is_listening,
    {
        "PATH": f"{_ERLANG}/bin:/usr/bin:/bin",
        "RABBITMQ_CONF_ENV_FILE": "/dev/null",
        "RABBITMQ_CONFIG_FILE": str(_CONFIG),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(ETC / "rabbitmq-plugins"),
        "RABBITMQ_LOG_BASE": str(STATE / "rabbitmq"),
        "RABBITMQ_LOGS": "-",
        "RABBITMQ_MNESIA_BASE": str(STATE / "rabbitmq"),
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_SERVER_ERL_ARGS": _QUIET,
    },
)


def install() -> None:
    def unpack() -> None:
        installing.unpack(_HOME, *_PACKAGES)
        # Debian's scripts ignore ERL_ROOTDIR.
        for script in (_ERLANG / "bin/erl", *_ERLANG.glob("erts-*/bin/erl")):
            write(script, script.read_text().replace("/usr/lib/erlang", str(_ERLANG)), 0o755)

    installing.part("RabbitMQ", _HOME, _PACKAGES, unpack)


def up() -> None:
    """The calling thread must be in ctl's network."""
    settings = {
        "listeners.tcp.1": f"{CTL}:{_PORT}",
        "default_user": "lab",
        "default_pass": PASSWORD,
    }
    write(_CONFIG, "".join(f"{key} = {value}\n" for key, value in settings.items()))
    SERVICE.start()
