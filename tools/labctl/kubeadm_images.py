"""The images that kubeadm names, made of the lab's own programs."""

import io
import re
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import images, install
from .layout import CONDA, INSTALLED
from .shell import run

# Debian 12's etcd lacks the endpoints that kubeadm's probes call.
_ETCD_HOME, _ETCD_PINS = INSTALLED / "etcd", ("--include=etcd-server", "trixie")
_ETCD = _ETCD_HOME / "usr/bin/etcd"
_IPTABLES = Path("/usr/sbin/xtables-nft-multi")
_IPTABLES_EXTENSIONS = Path("/usr/lib/x86_64-linux-gnu/xtables")
_IPTABLES_NAMES = [f"ip{v}tables{verb}" for v in ("", "6") for verb in ("", "-save", "-restore")]
_LOADER = Path("/lib64/ld-linux-x86-64.so.2")


def download() -> None:
    def extract() -> None:
        run("mmdebstrap", "--variant=extract", *_ETCD_PINS, _ETCD_HOME)

    install.part("etcd for kubeadm", _ETCD_HOME, _ETCD_PINS, extract)


def etcd_version() -> str:
    return run(_ETCD, "--version").split()[2]


def publish(references: Iterable[str]) -> None:
    base = images.busybox_layer()
    for reference in references:
        name = reference.rpartition("/")[2].partition(":")[0]
        if name == "pause":
            images.publish(reference, images.config([base], *images.SLEEP), [base])
        else:
            layers = [base, _layer(_files(name))]
            images.publish(reference, images.config(layers, entrypoint=[name]), layers)


def _files(name: str) -> dict[str, Path]:
    """By their paths in the image."""
    if name == "etcd":
        return {"/bin/etcd": _ETCD, **_in_place(_libraries(_ETCD))}
    if name == "kube-proxy":
        return {
            f"/usr/local/bin/{name}": CONDA / "bin" / name,
            **{f"/bin/{command}": _IPTABLES for command in _IPTABLES_NAMES},
            **_in_place([*_libraries(_IPTABLES), *_IPTABLES_EXTENSIONS.iterdir()]),
            **_in_place(_libraries(_IPTABLES_EXTENSIONS / "libxt_statistic.so")),
        }
    return {f"/bin/{name}": CONDA / "bin" / name, **_in_place([_LOADER])}


def _libraries(program: Path) -> list[Path]:
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", run("ldd", program))]


def _in_place(paths: Iterable[Path]) -> dict[str, Path]:
    return {str(path): path for path in paths}


def _layer(files: Mapping[str, Path]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as layer:
        for name, source in files.items():
            layer.add(source, name)
    return buffer.getvalue()
