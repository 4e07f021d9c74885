"""The last release, taken from git and deployed on the lab as its own manual says."""

import configparser
import dataclasses

from tests import manual
from tests.e2e import lab
from tools.labctl import hosts, layout, product, seed, shell
from tools.labctl.kubernetes import kubectl

COMMIT = "2e564b8"
_CONFIG = "/etc/k8s-neutron/k8s-neutron.conf"


def deploy(folder):
    """The lab must be empty. The release has the checkout's dependencies, so it needs no venv."""
    archive = folder / "release.tar"
    shell.run("git", "archive", "-o", archive, COMMIT, "k8s_neutron", "etc", cwd=layout.CHECKOUT)
    shell.run("tar", "-xf", archive, cwd=folder)
    for manifest in ("rbac", "extra-interfaces"):
        kubectl("apply", "-f", folder / f"etc/kubernetes/{manifest}.yaml")
    operator = "env", f"PYTHONPATH={folder}", lab.OPERATOR
    config, access = layout.on_disk("ctl", _CONFIG), _access()
    shell.write(config, access, 0o600)
    flags = [f"--pool={pool}" for pool in layout.POOLS]
    flags += [f"--offer={seed.POD_NETWORK}", "--free-gateway=take"]
    shell.write(config, access + hosts.on("ctl", *operator, "bootstrap", *flags), 0o600)
    hosts.on("ctl", "ovn-nbctl", "set", *_router_row(), "options:ct-commit-all=true")
    for node in layout.NODES:
        hosts.on("ctl", *operator, "install-cni", *cni_folders(node))
    for service in product.SERVICES:
        dataclasses.replace(service, env={"PYTHONPATH": str(folder)}).launch()
    for service in product.SERVICES:
        service.await_ready()


def delete_old_roles():
    script = manual.example("../CHANGELOG.md", "sh", "k8s-neutron-daemon-extras")
    hosts.on("ctl", "env", f"KUBECONFIG={layout.KUBECONFIG}", "sh", "-ec", script)


def remove_router_option():
    hosts.on("ctl", "ovn-nbctl", "remove", *_router_row(), "options", "ct-commit-all")


def cni_folders(node):
    folders = {"bin": "/opt/cni/bin", "conf": "/etc/cni/net.d"}
    return [f"--{kind}-dir={layout.on_disk(node, path)}" for kind, path in folders.items()]


def _router_row():
    return "Logical_Router", f"neutron-{lab.router()['id']}"


def _access():
    """The lab's configuration, without what an earlier bootstrap has printed."""
    usual = configparser.ConfigParser(strict=False)
    usual.read(layout.on_disk("ctl", _CONFIG))
    kept = {
        "kubernetes": ("api_root", "token_file", "ssl_ca_crt_file"),
        "neutron": usual["neutron"],
    }
    return "".join(
        f"[{section}]\n" + "".join(f"{key} = {usual[section][key]}\n" for key in keys)
        for section, keys in kept.items()
    )
