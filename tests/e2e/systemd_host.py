"""A lab host with real systemd as PID 1, on which nothing of k8s-neutron is installed.

It has its own /etc/systemd, /etc/k8s-neutron and PID namespace. It shares the host's network, /run
and other private paths, since containerd runs the CNI plugin with the Python in /opt/k8s-neutron.
"""

import subprocess
import uuid
from pathlib import Path

from tests.e2e import lab
from tools.labctl import cgroups, hosts, layout, process, shell

_BOOT = Path(__file__).with_name("boot-systemd.sh")
_UNIFIED = Path("/sys/fs/cgroup/unified")  # A machine with cgroup v1 has the tree of v2 here.
# python3 is that of conda, and the last folder has the tools of OVS.
_PATH = f"/usr/local/bin:{layout.CONDA}/bin:/usr/sbin:/usr/bin:{layout.BIN}"


class SystemdHost:
    def __init__(self, host, folder):
        self.name = f"systemd-{host}"
        self.home, self.config = folder / "home", folder / "config"
        self._host, self._folder = host, folder

    def __enter__(self):
        shell.write(self._folder / "machine-id", f"{uuid.uuid4().hex}\n")
        namespaces = "unshare", "--pid", "--fork", "--mount-proc", "--uts", "--ipc", "--cgroup"
        boot = "--propagation=slave", "bash", _BOOT, layout.DEBS, self._folder
        argv = [*self._own_cgroup(), *hosts.enter(self._host), *namespaces, *boot]
        process.spawn(self.name, argv, hosts.service_environment())
        try:
            lab.eventually(f"{self.name} to boot", self._has_booted, 30)
        except shell.LabError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        process.kill(self.name)
        hosts.on(self._host, "rm", "-rf", "/run/systemd", "/run/log")
        shell.run(
            "find", layout.on_disk(self._host, "/opt/k8s-neutron"), "-mindepth", "1", "-delete"
        )

    def attempt(self, script, **env):
        """Runs shell commands as root, in the home folder."""
        namespaces = "--net", "--mount", "--uts", "--pid", "--ipc", f"--wdns={self.home}"
        return subprocess.run(
            ["nsenter", f"--target={self._init()}", *namespaces, "sh", "-ec", script],
            env={"PATH": _PATH, "HOME": str(self.home), "LANG": "C.UTF-8", **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=200,
        )

    def run(self, script, **env):
        """Returns all that the commands print. A failure comes with the journal."""
        done = self.attempt(script, **env)
        if done.returncode:
            journal = self.attempt("journalctl --lines=40").stdout
            raise AssertionError(f"{script}\non {self._host}:\n{done.stdout}\n{journal}")
        return done.stdout

    def _own_cgroup(self):
        """systemd manages the group in which it starts, so that must not be the machine's root."""
        if not _UNIFIED.exists():
            return []
        group = _UNIFIED / cgroups.ROOT / self.name
        group.mkdir(parents=True, exist_ok=True)
        return ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]

    def _init(self):
        parent = process.pid(self.name)
        return Path(f"/proc/{parent}/task/{parent}/children").read_text().strip()

    def _has_booted(self):
        process.require_alive(self.name)
        is_systemd = self._init() and Path(f"/proc/{self._init()}/comm").read_text() == "systemd\n"
        return is_systemd and self.attempt("systemctl is-active systemd-journald").returncode == 0
