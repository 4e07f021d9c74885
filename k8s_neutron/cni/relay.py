"""The start of the CNI plugin: it hands an ADD or a DEL to the daemon as it has come.

A pod waits while Python compiles this file and its imports, so everything else is in executable.py.
install-cni joins the two into one script, which runs without site-packages.
"""

import _socket
import posix  # Importing os would take a millisecond.
import sys
import time

TYPE_CHECKING = False  # Importing typing would take longer than all the rest.
if TYPE_CHECKING:
    from collections.abc import Callable

    FallBack = Callable[[dict[str, str], bytes, str, float | None], tuple[int, bytes]]

SOCKET = "/run/k8s-neutron/cni.sock"
RELAYED = b"\0"  # A relayed call and its answer begin with this, and all others are JSON.
LARGEST_CONFIG = 1 << 20
# The daemon's own limits come first. kubelet waits for STATUS to learn if the runtime is alive.
SECONDS_FOR_ANSWER = {"ADD": 3700, "DEL": 30, "CHECK": 30, "GC": 120, "STATUS": 5}

_ENCODING = sys.getfilesystemencoding(), "surrogateescape"


def read_call() -> tuple[dict[str, str], bytes]:
    """Return this process's CNI variables and network configuration."""
    variables = {
        name.decode(*_ENCODING): value.decode(*_ENCODING)
        for name, value in posix.environ.items()
        if name.startswith(b"CNI_")
    }
    has_input = "CNI_COMMAND" in variables and not sys.stdin.isatty()
    return variables, sys.stdin.buffer.read(LARGEST_CONFIG + 1) if has_input else b""


def send(variables: dict[str, str], content: bytes, path: str) -> "bytes | None":
    """Send a call for the daemon to check, and return the reply, or None if no daemon listens.

    The variables go first, each as NAME=value and a zero byte. Another zero byte ends them.
    """
    pairs = "".join(f"{name}={value}\0" for name, value in variables.items())
    connection, reply = _socket.socket(_socket.AF_UNIX), None
    try:
        connection.settimeout(SECONDS_FOR_ANSWER[variables["CNI_COMMAND"]])
        connection.connect(path)
        reply = b""
        connection.sendall(RELAYED + pairs.encode(*_ENCODING) + b"\0" + content)
        connection.shutdown(_socket.SHUT_WR)
        while not reply.endswith(b"\n") and (chunk := connection.recv(1 << 16)):
            reply += chunk
    except OSError:
        pass  # The caller falls back on executable.py, which tells the failures apart.
    finally:
        connection.close()
    return reply


def run_relayed(
    variables: dict[str, str], content: bytes, path: str, fall_back: "FallBack"
) -> tuple[int, bytes]:
    """Relay the call, or else fall back. Return the exit status, and what to print."""
    began = time.monotonic()
    is_relayed = variables.get("CNI_COMMAND") in ("ADD", "DEL")
    reply = send(variables, content, path) if is_relayed else None
    if reply and reply.startswith(RELAYED) and reply.endswith(b"\n"):
        return reply[1], reply[2:].removeprefix(b"null\n")
    return fall_back(variables, content, path, None if reply is None else time.monotonic() - began)


def main(executable: str) -> None:
    """Run as the installed script. Take the text of executable.py, to compile it only if needed."""

    def fall_back(*call: object) -> tuple[int, bytes]:
        sys.modules["k8s_neutron.cni.relay"] = sys.modules[__name__]
        module = type(sys)("executable")
        exec(compile(executable, "executable.py", "exec"), vars(module))
        answer: tuple[int, bytes] = module.run_unrelayed(*call)
        return answer

    status, text = run_relayed(*read_call(), SOCKET, fall_back)
    sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()
    posix._exit(status)  # Python's own clean-up would take 2 ms.
