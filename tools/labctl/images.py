"""The container images. Each is one layer with Debian's static busybox, and one has CoreDNS."""

import hashlib
import io
import json
import tarfile
from collections.abc import Sequence
from pathlib import Path

from .layout import CONDA, STATE
from .shell import run

BUSYBOX = Path("/bin/busybox")
PAUSE = "pause:lab"
COREDNS = "coredns:lab"
SLEEP = ("sleep", "2147483647")
REGISTRY_FOLDER = STATE / "registry"


def _add(archive: tarfile.TarFile, name: str, content: bytes, mode: int = 0o644) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), mode
    archive.addfile(entry, io.BytesIO(content))


def busybox_layer(*programs: Path) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for name, mode in (("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, mode
            layer.addfile(folder)
        for program in (BUSYBOX, *programs):
            _add(layer, f"bin/{program.name}", program.read_bytes(), 0o755)
        _add(layer, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
        _add(layer, "etc/group", b"root:x:0:\n")
        for applet in sorted(set(run(BUSYBOX, "--list").split()) - {"busybox"}):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            layer.addfile(link)
    return buffer.getvalue()


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def config(layers: Sequence[bytes], *command: str, entrypoint: Sequence[str] = ()) -> bytes:
    image = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Entrypoint": entrypoint, "Cmd": command},
        "rootfs": {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]},
    }
    return json.dumps(image).encode()


def write_archive(path: Path, with_dns: bool = True) -> None:
    layers = {"busybox.tar": busybox_layer()}
    if with_dns:
        layers["coredns.tar"] = busybox_layer(CONDA / "bin/coredns")
    manifest = []
    with tarfile.open(path, "w") as archive:
        for name, content in layers.items():
            _add(archive, name, content)
        for name, layer, tags, command in (
            ("busybox.json", "busybox.tar", ["busybox:latest", "busybox:lab"], ["sh"]),
            ("pause.json", "busybox.tar", [PAUSE], SLEEP),
            ("coredns.json", "coredns.tar", [COREDNS], ["coredns"]),
        ):
            if layer in layers:
                _add(archive, name, config([layers[layer]], *command))
                manifest.append({"Config": name, "RepoTags": tags, "Layers": [layer]})
        _add(archive, "manifest.json", json.dumps(manifest).encode())


def write_registry() -> None:
    """By default kubelet pulls an image tagged latest, even one that is loaded."""
    REGISTRY_FOLDER.mkdir()
    layers = [busybox_layer()]
    publish("busybox:latest", config(layers, "sh"), layers)


def publish(reference: str, configuration: bytes, layers: Sequence[bytes]) -> None:
    """In the lab's registry, which goes by the last part of an image's name."""

    def store(kind: str, content: bytes) -> dict[str, object]:
        (REGISTRY_FOLDER / (digest := _digest(content))).write_bytes(content)
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    parts = {
        "config": store("config.v1+json", configuration),
        "layers": [store("layer.v1.tar", layer) for layer in layers],
    }
    manifest = json.dumps({"schemaVersion": 2, **parts}).encode()
    store("manifest.v1+json", manifest)
    (REGISTRY_FOLDER / reference.rpartition("/")[2]).write_bytes(manifest)


def publish_archive(reference: str, path: Path) -> None:
    """The only image of an archive in Docker's format."""
    with tarfile.open(path) as archive:

        def read(name: str) -> bytes:
            return (archive.extractfile(name) or io.BytesIO()).read()

        (image,) = json.loads(read("manifest.json"))
        publish(reference, read(image["Config"]), [read(name) for name in image["Layers"]])
