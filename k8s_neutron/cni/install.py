"""Puts the CNI executable and its configuration on a node."""

import contextlib
import itertools
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

from k8s_neutron.cni import executable, relay
from k8s_neutron.cni.host_files import on_host
from k8s_neutron.cni.runtime_config import CniDirectories
from k8s_neutron.runtime.outcome import BadSetting, Problem

LOG = logging.getLogger(__name__)

CONFIG_NAME = "10-k8s-neutron.conflist"

EXECUTABLE = "k8s-neutron-cni"
VERSION_WITH_STATUS = "1.1.0"
_VERSION = "1.0.0"
_OWN_PLUGIN = {"type": EXECUTABLE}
_PORTMAP = {"type": "portmap", "capabilities": {"portMappings": True}}
_MARK = "# Installed by k8s-neutron install-cni."
_LONGEST_SHEBANG = 127
_OVS_SCRIPT = "from k8s_neutron.cmd.ovs import main\n\nmain()\n"


def install(directories: CniDirectories, python: Path, replace_kuryr: bool) -> None:
    """Install k8s-neutron-cni, its copy under Kuryr's name, and the CNI configuration."""
    script = f"{_shebang(python, '-IS')}\n{_MARK}\n{source()}"
    with _writing():
        _write(directories.place_for(EXECUTABLE), script, 0o755)
        alias = directories.place_for("kuryr-cni")
        if replace_kuryr or not alias.exists() or _has_mark(alias):
            _write(alias, script, 0o755)
        else:
            LOG.info("Kept Kuryr's own %s. To replace it, add --replace-kuryr-cni.", alias)
        # The configuration comes last, since the runtime takes it to mean that the plugin is there.
        _install_config(directories.conf_dir, directories.find_plugin("portmap"))


def install_ovs(directories: CniDirectories) -> None:
    """Install the ovs executable. It imports this package, so it gets the running interpreter."""
    shebang = _shebang(Path(sys.executable), "-I")
    with _writing():
        _write(directories.place_for("ovs"), f"{shebang}\n{_MARK}\n{_OVS_SCRIPT}", 0o755)


def source() -> str:
    """Return the plugin's script: relay.py, and a call that gives it the text of executable.py."""
    folder = resources.files("k8s_neutron.cni")
    start, rest = (folder.joinpath(name).read_text() for name in ("relay.py", "executable.py"))
    return f"{start}\n\nmain(r'''{rest}''')\n"


def installed_files(directories: CniDirectories) -> list[Path]:
    """Return the files that install-cni has written, in the order in which to delete them.

    The configuration comes first, since the runtime takes it to mean that the plugin is there.
    """
    config = directories.conf_dir / CONFIG_NAME
    files = [config] if config.exists() else []
    for directory in directories.bin_dirs:
        for name in (EXECUTABLE, "kuryr-cni", "ovs"):
            program = directory / name
            if program.is_file() and _has_mark(program):
                files.append(program)
    return files


def first_config(directory: Path) -> Path:
    """Return the configuration file that the runtime uses."""
    return min(
        file for file in directory.iterdir() if file.suffix in (".conf", ".conflist", ".json")
    )


def _has_mark(program: Path) -> bool:
    return _MARK.encode() in program.read_bytes()


def _shebang(python: Path, flags: str) -> str:
    shebang = f"#!{python} {flags}"
    is_usable = python.is_absolute() and python.is_file() and os.access(python, os.X_OK)
    if not is_usable or len(shebang.split()) != 2 or len(shebang.encode()) > _LONGEST_SHEBANG:
        fix = "Name Python 3.9 or later by a short, absolute path without spaces."
        raise BadSetting("--python", f"{python} cannot start a script. {fix}")
    return shebang


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Run this as root, or see --bin-dir and --conf-dir."
        raise Problem("CannotInstall", f"{error.filename}: {error.strerror}. {fix}") from None


def versions_of(plugin: Path) -> list[str] | None:
    """Return the CNI versions that a plugin speaks, or None if it does not answer."""
    try:
        done = subprocess.run(
            [plugin.absolute()],
            env={"CNI_COMMAND": "VERSION"},
            input=json.dumps({"cniVersion": _VERSION}).encode(),
            capture_output=True,
            timeout=30,
        )
        return [str(version) for version in json.loads(done.stdout)["supportedVersions"]]
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        return None


def _chain(has_portmap: bool, has_status: bool) -> str:
    """Return the CNI configuration's text.

    A runtime that knows cniVersions takes the latest of them. Any other takes cniVersion.
    """
    config = {
        "cniVersion": _VERSION,
        **({"cniVersions": [_VERSION, VERSION_WITH_STATUS]} if has_status else {}),
        "name": "k8s-neutron",
        "plugins": [_OWN_PLUGIN, _PORTMAP] if has_portmap else [_OWN_PLUGIN],
    }
    return json.dumps(config, indent=2) + "\n"


def _chain_for(portmap_versions: Sequence[str]) -> str:
    """Return the configuration that this portmap can serve.

    All plugins of a chain get one version, and one that lacks it would fail every pod.
    """
    if _VERSION not in portmap_versions:
        LOG.warning("hostPorts need portmap 1.0 or later. Install it, and run this again.")
        return _chain(has_portmap=False, has_status=True)
    has_status = VERSION_WITH_STATUS in portmap_versions
    if not has_status:
        LOG.warning(
            "portmap does not speak CNI 1.1, so this node will take pods even while its daemon "
            "is dead. Install a newer portmap, and run this again."
        )
    return _chain(has_portmap=True, has_status=has_status)


def _install_config(directory: Path, portmap: Path | None) -> None:
    file = directory / CONFIG_NAME
    present = file.read_text(errors="replace") if file.exists() else ""
    defaults = [_chain(*choices) for choices in itertools.product((False, True), repeat=2)]
    versions = versions_of(portmap) if portmap else []
    if present and present not in defaults:
        LOG.info("Kept %s, which has been edited. Delete it to get the default.", file)
    elif present and versions is None:
        LOG.warning("Kept %s, since %s does not tell its versions. Check it.", file, portmap)
    elif (wanted := _chain_for(versions or ())) != present:
        if present:
            # The runtime may now begin to ask for STATUS, just as the daemon is being replaced.
            with contextlib.suppress(OSError):
                executable.note_ready(str(on_host(relay.SOCKET)))
        _write(file, wanted, 0o644)
    if (first := first_config(directory)) != file:
        LOG.warning("The runtime will use %s, which sorts first. Move it away.", first)


def _write(file: Path, text: str, mode: int) -> None:
    """Write by renaming, since the runtime may read or run the file at any moment."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.new")
    draft.write_text(text)
    draft.chmod(mode)
    draft.replace(file)
    LOG.info("Installed %s", file)
