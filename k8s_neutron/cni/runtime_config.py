"""Finds the directories in which this node's containerd or CRI-O looks for CNI files.

Distributions differ: Debian's containerd, for one, is configured with /usr/lib/cni.
"""

import argparse
import os
import re
import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k8s_neutron.cni.host_files import on_host
from k8s_neutron.cni.host_processes import HostProcess, running
from k8s_neutron.runtime.outcome import Problem

_BIN_DIR, _CONF_DIR = "/opt/cni/bin", "/etc/cni/net.d"
_CONTAINERD_CONFIG = "/etc/containerd/config.toml"
_CRIO_CONFIG, _CRIO_DROP_INS = "/etc/crio/crio.conf", "/etc/crio/crio.conf.d"
# The section with containerd's CNI settings, by the file's version. Later ones have the third.
_CRI_SECTIONS = {1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
_FIX = "Correct that, or name the directories with --bin-dir and --conf-dir."

Toml = dict[str, Any]


@dataclass(frozen=True)
class CniDirectories:
    """Where the runtime looks for CNI files, as this process reaches those places."""

    bin_dirs: Sequence[Path]  # The runtime searches them in this order.
    conf_dir: Path

    def find_plugin(self, name: str) -> Path | None:
        """Return the file that the runtime would run for a plugin of this type."""
        for directory in self.bin_dirs:
            if (directory / name).is_file():
                return directory / name
        return None

    def place_for(self, name: str) -> Path:
        """Return where to install a plugin: over the copy that the runtime runs, if it has one."""
        usual = on_host(_BIN_DIR)  # Beside it, the others tend to be a package's, or read-only.
        directory = usual if usual in self.bin_dirs else self.bin_dirs[0]
        return self.find_plugin(name) or directory / name


def find_directories(bin_dir: Path | None = None, conf_dir: Path | None = None) -> CniDirectories:
    """Return the runtime's directories, with any that the operator has named in their place."""
    if bin_dir and conf_dir:
        return CniDirectories([bin_dir], conf_dir)
    try:
        bin_paths, conf_path = _of_runtime()
        found_bin_dirs = [on_host(path) for path in bin_paths or [_BIN_DIR]]
        found_conf_dir = on_host(conf_path or _CONF_DIR)
    except (TypeError, AttributeError, argparse.ArgumentError) as error:
        message = f"The container runtime's CNI settings are malformed: {error}."
        raise Problem("BadRuntimeConfig", f"{message} {_FIX}") from None
    return CniDirectories([bin_dir] if bin_dir else found_bin_dirs, conf_dir or found_conf_dir)


def _of_runtime() -> tuple[Sequence[str], str | None]:
    """Return the runtime's plugin directories and its configuration directory, as far as set.

    CRI-O comes first, since only Kubernetes uses it, while containerd may be Docker's.
    """
    for runtime in running("crio"):
        return _of_crio(runtime)
    for runtime in running("containerd"):
        if found := _of_containerd(runtime):
            return found
    if on_host(_CRIO_CONFIG).exists() or on_host(_CRIO_DROP_INS).exists():
        return _of_crio(HostProcess())
    return _of_containerd(HostProcess()) or ((), None)


def _read(file: Path) -> Toml:
    try:
        return tomllib.loads(file.read_text(errors="replace"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Problem("BadRuntimeConfig", f"Cannot read {file}: {error}. {_FIX}") from None


def _of_crio(runtime: HostProcess) -> tuple[Sequence[str], str | None]:
    main = runtime.flag("--config", "-config", "-c", default=_CRIO_CONFIG)
    drop_ins = runtime.flag("--config-dir", "-d", default=_CRIO_DROP_INS)
    files = [on_host(main)]
    if drop_ins:
        files += sorted(on_host(drop_ins).rglob("*"))
    network: Toml = {}
    for file in filter(Path.is_file, files):
        network |= _read(file).get("crio", {}).get("network", {})
    bin_dirs = runtime.flags("--cni-plugin-dir") or network.get("plugin_dirs", ())
    return bin_dirs, runtime.flag("--cni-config-dir", default=network.get("network_dir", ""))


def _of_containerd(runtime: HostProcess) -> tuple[Sequence[str], str | None] | None:
    """Return None for a containerd that does not serve Kubernetes, such as Docker's."""
    files = _with_imports(runtime.flag("--config", "-config", "-c", default=_CONTAINERD_CONFIG))
    disabled = {name for file in files for name in file.get("disabled_plugins", ())}
    if disabled & set(_CRI_SECTIONS.values()):
        return None
    main_version: int = files[0].get("version") or 1
    sections = []
    for file in files:
        version = file.get("version") or main_version
        name = _CRI_SECTIONS.get(version, _CRI_SECTIONS[3])
        if name in file.get("plugins", {}):
            sections.append(file["plugins"][name])
    if len(sections) > 1 and main_version < 3 and not _is_containerd_2(runtime):
        sections = sections[-1:]  # In containerd 1, an import replaces a plugin's whole section.
    cni: Toml = {}
    for section in sections:
        cni |= section.get("cni", {})
    bin_dirs = [cni["bin_dir"]] if cni.get("bin_dir") else cni.get("bin_dirs", ())
    return bin_dirs, cni.get("conf_dir")


def _with_imports(main: str) -> list[Toml]:
    """Return containerd's files in the order in which it merges them."""
    paths, files = [Path(main)], []
    for path in paths:  # The list grows meanwhile.
        files.append(_read(on_host(path)))
        for pattern in files[-1].get("imports", ()):
            paths += [match for match in _matches(path.parent / pattern) if match not in paths]
    return files


def _matches(pattern: Path) -> list[Path]:
    """Return the node's paths that an import names."""
    pattern = Path(os.path.normpath(pattern))
    for plain in (pattern, *pattern.parents):
        if "*" not in str(plain):
            break
    if plain == pattern:
        return [pattern]
    mounted = on_host(plain)
    found = sorted(mounted.glob(str(pattern.relative_to(plain))))
    return [plain / file.relative_to(mounted) for file in found]


def _is_containerd_2(runtime: HostProcess) -> bool:
    """Ask the program, since containerd 2 also reads files of the earlier versions."""
    program = runtime.directory / "exe" if runtime.directory else on_host("/usr/bin/containerd")
    try:
        output = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(re.search(rb"\sv?[2-9]\.\d+\.\d+", output))
