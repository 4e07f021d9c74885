"""The CNI plugin: it checks a call, hands it to the daemon, and prints the answer.

relay.py comes first, and leaves to this file each call that it has not had answered. The installed
script has only these two files, so they may import nothing else but the standard library. Importing
json, re and socket takes longer than Python's own start, so each path imports only what it needs.
"""

import os
import sys
import time

from k8s_neutron.cni.relay import LARGEST_CONFIG, SECONDS_FOR_ANSWER, SOCKET, read_call, run_relayed

TYPE_CHECKING = False  # Importing typing would take longer than all the rest.
if TYPE_CHECKING:
    from collections.abc import Callable

    Answer = Callable[[dict[str, str], dict[str, object]], tuple[int, object]]
    Run = Callable[[dict[str, str], bytes], tuple[int, bytes]]

PROTOCOL = 1
VERSIONS = ("0.3.1", "0.4.0", "1.0.0", "1.1.0")

# The specification's error codes. The last one is this plugin's own.
INCOMPATIBLE_VERSION = 1
UNSUPPORTED_FIELD = 2
UNKNOWN_CONTAINER = 3
BAD_ENVIRONMENT = 4
IO_FAILURE = 5
UNDECODABLE = 6
BAD_CONFIG = 7
BAD_NAMESPACE = 8
TRY_AGAIN = 11
NOT_AVAILABLE = 50
NOT_AVAILABLE_AND_DEGRADED = 51
FAILED = 100

# For each command: the version that brought it, and the variables that it needs.
_COMMANDS = {
    "ADD": ("0.3.1", ("CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME")),
    "DEL": ("0.3.1", ("CNI_CONTAINERID", "CNI_IFNAME")),
    "CHECK": ("0.4.0", ("CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME")),
    "GC": ("1.1.0", ()),
    "STATUS": ("1.1.0", ()),
}
_IDENTIFIER = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}"
_FORMS = {
    "CNI_CONTAINERID": (_IDENTIFIER, "up to 255 letters, digits, dots, dashes and underscores"),
    "CNI_IFNAME": (r"(?!\.\.?$|all$|default$)[!-$&-.0-9;-~]{1,15}", "an interface's name"),
    "CNI_NETNS": (r"/[^\0\ud800-\udfff]{1,4000}", "an absolute path"),
}
_SECONDS_FOR_RESTART = 20
_SECONDS_STILL_READY = 60
_DEEPEST_CONFIG = 64


class CniError(Exception):
    """A failure, with the CNI error code that the runtime is to get."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    def to_json(self, version: object) -> dict[str, object]:
        spoken = version if version in VERSIONS else VERSIONS[-1]
        return {"cniVersion": spoken, "code": self.code, "msg": str(self)}


def attachment_id(container: str, ifname: str) -> str:
    import hashlib

    return hashlib.sha256(f"{container}/{ifname}".encode()).hexdigest()[:18]


def missed_dels(socket_path: str) -> str:
    """Return the directory in which a DEL that found no daemon leaves its attachment's id."""
    return socket_path.rpartition("/")[0] + "/missed-dels"


def last_ready(socket_path: str) -> str:
    """Return the empty file whose time tells when the node was last able to take pods."""
    return socket_path.rpartition("/")[0] + "/last-ready"


def note_ready(socket_path: str) -> None:
    os.close(os.open(last_ready(socket_path), os.O_CREAT | os.O_WRONLY, 0o600))
    os.utime(last_ready(socket_path))


def _was_just_ready(socket_path: str) -> bool:
    try:
        noted = os.stat(last_ready(socket_path)).st_mtime  # noqa: PTH116
    except OSError:
        return False
    return abs(time.time() - noted) < _SECONDS_STILL_READY


def decode(content: bytes) -> dict[str, object]:
    import json

    if len(content) > LARGEST_CONFIG:
        raise CniError(BAD_CONFIG, "The network configuration is over 1 MiB.")
    try:
        config = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CniError(UNDECODABLE, f"The network configuration is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise CniError(UNDECODABLE, "The network configuration must be a JSON object.")
    return config


def validate(variables: dict[str, str], config: dict[str, object]) -> None:
    """Raise a CniError unless the variables and the configuration suit the command."""
    import re

    command = _command(variables)
    since, needed = _COMMANDS[command]
    if missing := [name for name in needed if not variables.get(name)]:
        raise CniError(BAD_ENVIRONMENT, f"{command} needs {', '.join(missing)}.")
    for name in needed:
        pattern, form = _FORMS[name]
        if not re.fullmatch(pattern, variables[name]):
            raise CniError(BAD_ENVIRONMENT, f"{name} must be {form}.")
    network, version = config.get("name"), config.get("cniVersion")
    usable = VERSIONS[VERSIONS.index(since) :]
    if version not in usable:
        message = f"{command} needs cniVersion {', '.join(usable)}, not {str(version)[:20]}."
        raise CniError(INCOMPATIBLE_VERSION, message)
    if not isinstance(network, str) or not re.fullmatch(_IDENTIFIER, network):
        raise CniError(BAD_CONFIG, f'The network\'s "name" must be {_FORMS["CNI_CONTAINERID"][1]}.')
    if _is_too_deep(config):
        message = f"The network configuration is nested over {_DEEPEST_CONFIG} levels deep."
        raise CniError(BAD_CONFIG, f"{message} Correct it.")


def _is_too_deep(config: object) -> bool:
    """Return True for a configuration that could exhaust the stack when it is copied or stored."""
    level = [config]
    for _ in range(_DEEPEST_CONFIG):
        parents, level = level, []
        for parent in parents:
            if isinstance(parent, (dict, list)):
                level.extend(parent.values() if isinstance(parent, dict) else parent)
    return bool(level)


def _command(variables: dict[str, str]) -> str:
    command = variables.get("CNI_COMMAND")
    if command not in _COMMANDS:
        message = f"CNI_COMMAND must be one of {', '.join(_COMMANDS)}, VERSION."
        raise CniError(BAD_ENVIRONMENT, f"{message} The container runtime calls this program.")
    return command


def call(variables: dict[str, str], content: bytes, answer: "Answer") -> tuple[int, object]:
    """Answer a call. Return the exit status, and what to print unless that is None."""
    config: dict[str, object] = {}
    try:
        if variables.get("CNI_COMMAND") == "VERSION":
            asked = decode(content).get("cniVersion") if content.strip() else None
            return 0, {"cniVersion": asked or VERSIONS[-1], "supportedVersions": VERSIONS}
        _command(variables)
        config = decode(content)
        validate(variables, config)
        return answer(variables, config)
    except CniError as error:
        return 1, error.to_json(config.get("cniVersion"))


def answer_runtime(
    variables: dict[str, str], config: dict[str, object], path: str = SOCKET, again: bool = False
) -> tuple[int, object]:
    """Forward the call, but let STATUS outlast a restart of the daemon or of OVS.

    A failed STATUS makes the Node NotReady, which takes its running pods out of their Services.
    """
    if variables["CNI_COMMAND"] == "STATUS" and _was_just_ready(path):
        return 0, None
    return forward(variables, config, path, again)


def forward(
    variables: dict[str, str], config: dict[str, object], path: str = SOCKET, again: bool = False
) -> tuple[int, object]:
    """Send the call to the daemon, and return the exit status and output of its answer."""
    import json
    import socket

    command = variables["CNI_COMMAND"]
    request = {"protocol": PROTOCOL, "variables": variables, "config": config, "again": again}
    give_up = None
    while True:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(SECONDS_FOR_ANSWER[command])
                connection.connect(path)
                line = json.dumps(request).encode() + b"\n"
                request["again"] = True
                connection.sendall(line)
                answer = json.loads(connection.makefile("rb").readline())
                return answer["status"], answer["output"]
        except PermissionError:
            raise CniError(IO_FAILURE, f"Only root may use {path}.") from None
        except (OSError, ValueError):
            # A failed ADD costs the pod many seconds, so it outlasts a restart of the daemon.
            give_up = give_up or time.monotonic() + _SECONDS_FOR_RESTART
            if command != "ADD" or time.monotonic() > give_up:
                return _without_daemon(variables, path)
            time.sleep(0.1)


def _without_daemon(variables: dict[str, str], path: str) -> tuple[int, object]:
    command = variables["CNI_COMMAND"]
    message = f"k8s-neutron-daemon does not answer at {path}. Start it on this node."
    if command == "CHECK":
        # A running pod needs no daemon, and CRI-O has a pod restarted whose CHECK fails.
        return 0, None
    if command != "DEL":
        raise CniError(NOT_AVAILABLE if command == "STATUS" else TRY_AGAIN, message)
    # A pod must be able to end while the daemon is away.
    name = attachment_id(variables["CNI_CONTAINERID"], variables["CNI_IFNAME"])
    try:
        os.umask(0o077)
        os.makedirs(missed_dels(path), exist_ok=True)  # noqa: PTH103
        os.close(os.open(f"{missed_dels(path)}/{name}", os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError as error:
        raise CniError(IO_FAILURE, f"{message} {error}") from None
    return 0, None


def run_plugin(variables: dict[str, str], content: bytes, path: str = SOCKET) -> tuple[int, bytes]:
    """Answer a call to k8s-neutron-cni. Return the exit status, and what to print."""
    return run_relayed(variables, content, path, run_unrelayed)


def run_unrelayed(
    variables: dict[str, str], content: bytes, path: str, waited: "float | None"
) -> tuple[int, bytes]:
    """Answer a call that has not been relayed, or has got no answer that way.

    If a daemon has had the call, and may have acted on it, `waited` is the seconds since then.
    """

    def answer(checked: dict[str, str], config: dict[str, object]) -> tuple[int, object]:
        if checked["CNI_COMMAND"] == "DEL" and (waited or 0) >= SECONDS_FOR_ANSWER["DEL"]:
            return _without_daemon(checked, path)
        return answer_runtime(checked, config, path, again=waited is not None)

    return encode_output(*call(variables, content, answer))


def encode_output(status: int, output: object) -> tuple[int, bytes]:
    import json

    return status, b"" if output is None else json.dumps(output).encode() + b"\n"


def main(run: "Run" = run_plugin) -> None:
    status, text = run(*read_call())
    sys.stdout.buffer.write(text)
    sys.exit(status)
