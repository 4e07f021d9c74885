"""Puts the CNI executable and its configuration on a node."""

import contextlib
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from k8s_neutron.runtime.outcome import BadSetting, Problem

LOG = logging.getLogger(__name__)

CONFIG_NAME = "10-k8s-neutron.conflist"

EXECUTABLE = "k8s-neutron-cni"
_VERSION = "1.0.0"
_OURS = {"type": EXECUTABLE}
_PORTMAP = {"type": "portmap", "capabilities": {"portMappings": True}}
_SIGN = "# Installed by k8s-neutron install-cni."
_LONGEST_SHEBANG = 127
_OVS_SCRIPT = "from k8s_neutron.cmd.ovs import main\n\nmain()\n"


def install(bin_dir: Path, conf_dir: Path, python: Path, replace_kuryr: bool) -> None:
    script = f"{_shebang(python, '-IS')}\n{_SIGN}\n{source()}"
    with _writing():
        _write(bin_dir / EXECUTABLE, script, 0o755)
        alias = bin_dir / "kuryr-cni"
        if replace_kuryr or not alias.exists() or _is_ours(alias):
            _write(alias, script, 0o755)
        else:
            LOG.info("Kept Kuryr's own %s. To replace it, add --replace-kuryr-cni.", alias)
        # Last, since the runtime takes a configuration to mean that the plugin is there.
        _install_config(conf_dir, has_portmap=speaks_our_version(bin_dir / "portmap"))


def install_ovs(bin_dir: Path) -> None:
    """It imports this package, so its interpreter is the one that runs now."""
    shebang = _shebang(Path(sys.executable), "-I")
    with _writing():
        _write(bin_dir / "ovs", f"{shebang}\n{_SIGN}\n{_OVS_SCRIPT}", 0o755)


def source() -> str:
    return resources.files("k8s_neutron.cni").joinpath("executable.py").read_text()


def installed_files(bin_dir: Path, conf_dir: Path) -> list[Path]:
    """The configuration first, since the runtime takes it to mean that the plugin is there."""
    programs = (bin_dir / each for each in (EXECUTABLE, "kuryr-cni", "ovs"))
    ours = (each for each in programs if each.is_file() and _is_ours(each))
    return [*filter(Path.exists, [conf_dir / CONFIG_NAME]), *ours]


def first_config(directory: Path) -> Path:
    """The one that the runtime uses."""
    return min(e for e in directory.iterdir() if e.suffix in (".conf", ".conflist", ".json"))


def _is_ours(program: Path) -> bool:
    return _SIGN.encode() in program.read_bytes()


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


def speaks_our_version(plugin: Path) -> bool:
    try:
        done = subprocess.run(
            [plugin.absolute()],
            env={"CNI_COMMAND": "VERSION"},
            input=json.dumps({"cniVersion": _VERSION}).encode(),
            capture_output=True,
            timeout=30,
        )
        return _VERSION in json.loads(done.stdout)["supportedVersions"]
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        return False


def _chain(*plugins: object) -> str:
    config = {"cniVersion": _VERSION, "name": "k8s-neutron", "plugins": plugins}
    return json.dumps(config, indent=2) + "\n"


def _install_config(directory: Path, has_portmap: bool) -> None:
    file, alone, chained = directory / CONFIG_NAME, _chain(_OURS), _chain(_OURS, _PORTMAP)
    if file.exists() and file.read_bytes() not in (b"", alone.encode(), chained.encode()):
        LOG.info("Kept %s, which has been edited. Delete it to get the default.", file)
    elif has_portmap:
        _write(file, chained, 0o644)
    else:
        _write(file, alone, 0o644)  # A chain with an unfit plugin would start no pod at all.
        LOG.warning("hostPorts need portmap 1.0 or later. Install it, and run this again.")
    if (first := first_config(directory)) != file:
        LOG.warning("The runtime will use %s, which sorts first. Move it away.", first)


def _write(file: Path, text: str, mode: int) -> None:
    """By renaming, since the runtime may read or run the file at any moment."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.new")
    draft.write_text(text)
    draft.chmod(mode)
    draft.replace(file)
    LOG.info("Installed %s", file)
