"""The image that Nova boots: the guests' kernel, their busybox initramfs, and an empty disk."""

import urllib.request

from . import guest, rest
from .layout import CTL, FILES, GUEST, STATE

GLANCE = f"https://{CTL}:9292"
NAME = "busybox"
READY = "The shell listens."  # On the guest's console.

glance = rest.Api(f"{GLANCE}/v2")

_CONFIG_DRIVE_MODULES = ("ata_piix", "sr_mod", "isofs")
# With checksum offload, TCP fails over the userspace datapath.
_NO_OFFLOAD = "virtio_net.csum=0"
_BOOT_SECTOR_MARK = slice(510, 512)


def upload() -> None:
    folder = STATE / "nova-image"
    guest.write_initramfs(folder, (FILES / "guest-nova.sh").read_text(), _CONFIG_DRIVE_MODULES)
    kernel = bytearray(next(GUEST.glob("boot/vmlinuz-*")).read_bytes())
    # With the mark, Nova takes the kernel for a disk with a broken partition table, and refuses it.
    kernel[_BOOT_SECTOR_MARK] = bytes(2)
    _add(
        NAME,
        "ami",
        bytes(2**20),
        kernel_id=_add(f"{NAME}-kernel", "aki", bytes(kernel)),
        ramdisk_id=_add(f"{NAME}-initramfs", "ari", (folder / "initrd").read_bytes()),
        os_command_line=f"{guest.KERNEL_OPTIONS} no_timer_check {_NO_OFFLOAD}",
    )


def _add(name: str, kind: str, data: bytes, **properties: str) -> str:
    fields = {"name": name, "disk_format": kind, "container_format": kind, "visibility": "public"}
    image: str = glance.call("POST", "images", {**fields, **properties})["id"]
    headers = {"X-Auth-Token": rest.token(), "Content-Type": "application/octet-stream"}
    put = urllib.request.Request(f"{GLANCE}/v2/images/{image}/file", data, headers, method="PUT")
    rest.DIRECT.open(put, timeout=120).close()
    return image
