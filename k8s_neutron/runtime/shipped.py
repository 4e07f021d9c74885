"""The files of etc/ that the package carries, such as the manifests and the systemd units."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_PATTERNS = ("*.sample", "kubernetes/*", "monitoring/*", "neutron/*", "systemd/*")


def files() -> dict[str, Path]:
    """Return the files by name. setup.py puts them in the package. A checkout has them beside."""
    etc = _PACKAGE / "etc" if (_PACKAGE / "etc").is_dir() else _PACKAGE.parent / "etc"
    return {file.name: file for pattern in _PATTERNS for file in sorted(etc.glob(pattern))}


def read(name: str) -> str:
    return files()[name].read_text(encoding="utf-8")


def apply_advice(manifest: str = "rbac.yaml") -> str:
    """Return the start of a sentence that tells how to apply a manifest without a checkout."""
    return f"Apply {manifest} (k8s-neutron print-file {manifest} | kubectl apply -f -)"
