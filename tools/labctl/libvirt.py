"""libvirt on each node, from Debian's packages, which only its own processes see as installed."""

import re
import shutil
from pathlib import Path

from . import install as installing
from .layout import FILES, INSTALLED, NODES, on_disk
from .service import Service, command_succeeds
from .shell import Word, run, write

_HOME = INSTALLED / "libvirt"
_PACKAGES = (
    "genisoimage",
    "libvirt-clients",
    "libvirt-daemon",
    "libvirt-daemon-driver-qemu",
    "libvirt-dev",
    "pkgconf",
    "qemu-utils",
)
# The other drivers would manage networks, firewall rules, disks and devices.
_DRIVERS = ("libvirt_driver_qemu.so", "libvirt_driver_secret.so")
_DAEMON_OPTIONS = 'auth_unix_ro = "none"\nauth_unix_rw = "none"\nlog_outputs = "3:stderr"\n'
_QEMU_OPTIONS = """\
user = "root"
group = "root"
dynamic_ownership = 0
remember_owner = 0
security_driver = "none"
stdio_handler = "file"
cgroup_controllers = []
hugetlbfs_mount = []
namespaces = []
"""

# The words that make a command see libvirt, its clients and its library. It keeps its pid.
AS_INSTALLED: tuple[Word, ...] = (
    *("unshare", "--mount", "--propagation", "slave"),
    *("bash", FILES / "with-libvirt.sh", _HOME),
)

SERVICES = tuple(
    Service(
        f"libvirtd-{node}",
        node,
        [*AS_INSTALLED, "libvirtd"],
        command_succeeds(node, *AS_INSTALLED, "virsh", "version"),
    )
    for node in NODES
)


def install() -> None:
    installing.part("libvirt", _HOME, (_PACKAGES, _DRIVERS), _unpack)


def _unpack() -> None:
    installing.refresh_apt()
    plan = run("apt-get", "install", "--simulate", "--no-install-recommends", *_PACKAGES)
    installing.unpack(_HOME, *{*_PACKAGES, *re.findall(r"^Inst (\S+)", plan, re.M)})
    if (_HOME / "lib").exists():
        shutil.copytree(_HOME / "lib", _HOME / "usr/lib", symlinks=True, dirs_exist_ok=True)
    for driver in _HOME.glob("usr/lib/**/connection-driver/*"):
        if driver.name not in _DRIVERS:
            driver.unlink()
    for file, entry in (("passwd", "x:0:0::/:/bin/false"), ("group", "x:0:")):
        write(_HOME / "etc" / file, f"{Path('/etc', file).read_text()}libvirt-qemu:{entry}\n")


def up() -> None:
    for service in SERVICES:
        write(on_disk(service.host, "/etc/libvirt/libvirtd.conf"), _DAEMON_OPTIONS)
        write(on_disk(service.host, "/etc/libvirt/qemu.conf"), _QEMU_OPTIONS)
        service.start()


def definition(node: str, domain: str) -> Path:
    """The XML file of a domain."""
    return on_disk(node, f"/etc/libvirt/qemu/{domain}.xml")
