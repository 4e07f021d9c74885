"""The image of the Containerfile, built by buildah, which needs no engine.

No registry is asked: a minimal Debian from mmdebstrap stands in for the base image.
"""

import os
import ssl
import tempfile
from pathlib import Path

from . import hosts, install
from .layout import CHECKOUT, INSTALLED, NODES
from .product import PACKAGING, fingerprint
from .shell import Word, run

NAME, TAG = "localhost/k8s-neutron", "lab"
_FOLDER = INSTALLED / "image"
ARCHIVE = _FOLDER / "image.tar"
_BASE, _BASE_RELEASE = "debian:12-slim", "bookworm"
_AUTHORITIES = "/run/authorities.crt"  # The machine's, since pip may go through a cache.


def version() -> str:
    return fingerprint(
        *(CHECKOUT / name for name in ("Containerfile", "etc", "k8s_neutron", *PACKAGING))
    )


def build() -> None:
    """On the machine itself, since it downloads."""
    install.apt_packages("buildah")
    install.part("the image of the Containerfile", _FOLDER, version(), _build)


def load() -> None:
    for node in NODES:
        hosts.on(node, "ctr", "--namespace", "k8s.io", "images", "import", ARCHIVE)


def _build() -> None:
    with tempfile.TemporaryDirectory(dir=_FOLDER) as name:
        scratch = Path(name)

        def buildah(*argv: Word) -> str:
            store = "--storage-driver=vfs", f"--root={scratch}/store", f"--runroot={scratch}/run"
            return run("unshare", "--mount", "buildah", *store, *argv).strip()

        run("mmdebstrap", "--variant=apt", _BASE_RELEASE, scratch / "base.tar")
        base = buildah("from", "scratch")
        buildah("add", base, scratch / "base.tar", "/")
        buildah("config", f"--env=PIP_CERT={_AUTHORITIES}", base)
        buildah("commit", "--rm", base, _BASE)
        trusted = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        flags = "--isolation=chroot", "--pull-never", f"--volume={trusted}:{_AUTHORITIES}:ro"
        buildah("build", *flags, f"--tag={NAME}:{TAG}", CHECKOUT)
        buildah("push", f"{NAME}:{TAG}", f"docker-archive:{ARCHIVE}:{NAME}:{TAG}")
