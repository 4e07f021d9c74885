"""The container images. The lab has no registry, so one busybox layer makes them all."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from .shell import run

BUSYBOX = Path("/bin/busybox")
PAUSE = "pause:lab"


def _add(archive: tarfile.TarFile, name: str, content: bytes, mode: int = 0o644) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), mode
    archive.addfile(entry, io.BytesIO(content))


def _layer() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for name, mode in (("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, mode
            layer.addfile(folder)
        _add(layer, "bin/busybox", BUSYBOX.read_bytes(), 0o755)
        _add(layer, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
        _add(layer, "etc/group", b"root:x:0:\n")
        for applet in sorted(set(run(BUSYBOX, "--list").split()) - {"busybox"}):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            layer.addfile(link)
    return buffer.getvalue()


def write_archive(path: Path) -> None:
    layer = _layer()
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    manifest = []
    with tarfile.open(path, "w") as archive:
        _add(archive, "layer.tar", layer)
        for name, tags, command in (
            ("busybox.json", ["busybox:latest", "busybox:lab"], ["sh"]),
            ("pause.json", [PAUSE], ["sleep", "2147483647"]),
        ):
            config = {"Env": ["PATH=/bin"], "Cmd": command}
            image = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
            _add(archive, name, json.dumps(image).encode())
            manifest.append({"Config": name, "RepoTags": tags, "Layers": ["layer.tar"]})
        _add(archive, "manifest.json", json.dumps(manifest).encode())
