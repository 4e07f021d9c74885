"""A real guest under qemu's software emulation: Debian's kernel, and busybox."""

import base64
import fcntl
import shlex
import shutil
import socket
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import hosts, process
from .images import BUSYBOX
from .layout import FILES, GUEST, LOGS, STATE
from .shell import LabError, Word, run, wait_for, write

KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"

_MODULES = ("virtio_pci", "virtio_net", "virtio_console")
_MACHINE_MODULES = ("9p", "9pnet_virtio", "overlay")
# With checksum offload, TCP fails over the userspace datapath.
_NO_OFFLOAD = "csum=off,host_tso4=off,host_tso6=off,host_ufo=off"


@dataclass(frozen=True)
class Nic:
    """One network interface of a guest, with the tap device that backs it."""

    tap: str
    mac: str
    mtu: int
    addresses: Sequence[str]
    gateways: Sequence[str]


def folder(name: str) -> Path:
    return STATE / "vms" / name


def is_running(name: str) -> bool:
    return process.pid(f"vm-{name}") is not None


def boot(name: str, host: str, nics: Sequence[Nic], is_machine: bool = False) -> None:
    """Returns once the guest takes commands. Its tap devices go when it does.

    A machine has all the programs of its host, and room for those of a node.
    """
    write_initramfs(folder(name), _network_script(nics), _MACHINE_MODULES if is_machine else ())
    shell = folder(name) / "shell.sock"
    shell.unlink(missing_ok=True)
    kernel_options = KERNEL_OPTIONS
    if is_machine:
        # Other clocks are slow to read, and code at new addresses is translated anew.
        kernel_options += " machine=1 tsc=reliable clocksource=tsc norandmaps"
    qemu: list[Word] = [
        *"qemu-system-x86_64 -accel tcg -nodefaults -display none -no-reboot".split(),
        *("-kernel", next(GUEST.glob("boot/vmlinuz-*")), "-append", kernel_options),
        *("-initrd", folder(name) / "initrd", "-serial", "file:/dev/stdout"),
        *(_machine_options() if is_machine else ("-m", "256")),
        *(word for nic in nics for word in _nic_options(nic)),
        *("-chardev", f"socket,id=shell,path={shell},server=on,wait=off"),
        *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell"),
    ]
    process.spawn(f"vm-{name}", [*hosts.enter(host), *qemu], hosts.service_environment())

    def listens() -> bool:
        process.require_alive(f"vm-{name}")
        return shell.exists()

    wait_for(f"qemu to start {name}", listens)
    execute(name, ["true"])


def execute(
    name: str, argv: Sequence[str], console: tuple[str, int] | None = None
) -> tuple[int, bytes]:
    """Returns a command's status and output. The guest's shell may be on a TCP console."""
    family = socket.AF_INET if console else socket.AF_UNIX
    request = uuid.uuid4().hex.encode()
    with (folder(name) / "lock").open("w") as lock, socket.socket(family) as link:
        fcntl.flock(lock, fcntl.LOCK_EX)
        link.settimeout(180)
        try:
            link.connect(console or str(folder(name) / "shell.sock"))
            link.sendall(b"%s %s\n" % (request, base64.b64encode(shlex.join(argv).encode())))
            for line in link.makefile("rb"):
                if line.startswith(request):  # Others answer requests that were given up.
                    _, status, output = line.split(b" ")
                    return int(status), base64.b64decode(output)
        except OSError:
            pass
    raise LabError(f"The guest {name} does not answer. See: tools/lab logs vm-{name}")


def _machine_options() -> list[str]:
    share = "local,security_model=none,multidevs=remap"
    return [
        *("-m", "2048", "-smp", "2"),
        *("-virtfs", f"{share},path=/,mount_tag=root,readonly=on"),
        *("-virtfs", f"{share},path={LOGS},mount_tag=logs"),
    ]


def _nic_options(nic: Nic) -> list[str]:
    return [
        *("-netdev", f"tap,id={nic.tap},ifname={nic.tap},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev={nic.tap},mac={nic.mac},romfile=,{_NO_OFFLOAD}"),
    ]


def _network_script(nics: Sequence[Nic]) -> str:
    lines = []
    for number, nic in enumerate(nics):
        lines.append(f"ip link set eth{number} mtu {nic.mtu} up")
        lines += [f"ip addr add {address} dev eth{number}" for address in nic.addresses]
        lines += [f"ip route add default via {gateway}" for gateway in nic.gateways]
    return "\n".join(lines)


def write_initramfs(target: Path, network_script: str, more_modules: Sequence[str]) -> None:
    """As the file initrd in the target."""
    root, wanted = target / "root", (*_MODULES, *more_modules)
    for name in ("bin", "dev", "proc", "sys", "tmp"):
        (root / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(BUSYBOX, root / "bin")
    write(root / "init", (FILES / "guest-init.sh").read_text(), 0o755)
    shutil.copy(FILES / "guest-shell.sh", root)
    write(root / "network.sh", network_script)
    write(root / "modules", " ".join(wanted))

    modules = next((GUEST / "lib/modules").iterdir())
    needed = run("modprobe", "-d", GUEST, "-S", modules.name, "--show-depends", "-a", *wanted)
    files = {Path(line.split()[1]) for line in needed.splitlines() if line.startswith("insmod")}
    for file in (*files, modules / "modules.dep"):
        copy = root / file.relative_to(GUEST)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)

    listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*"))) + "\n"
    cpio: list[Word] = [BUSYBOX, "cpio", "-o", "-H", "newc"]
    packed = subprocess.run(cpio, input=listing.encode(), cwd=root, capture_output=True, check=True)
    (target / "initrd").write_bytes(packed.stdout)
