"""The lab as a whole: up, down, status, and its services by name."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator
from pathlib import Path

from . import (
    agents,
    cgroups,
    chart,
    hosts,
    install,
    kubeadm,
    kubeadm_images,
    kubernetes,
    nova,
    openstack,
    ovn,
    peers,
    pki,
    product,
    product_image,
    rabbitmq,
)
from .layout import CHECKOUT, FILES, HOME, HOSTS, LOGS, NODES, PROFILE, PROFILE_FILE, STATE
from .profiles import Profile
from .service import Service
from .shell import LabError, step, together, write

_CLUSTER = kubeadm if PROFILE.has_kubeadm else kubernetes
DEPLOYMENT = chart if PROFILE.has_kubeadm else product  # How k8s-neutron runs.
_BROKER = (rabbitmq.SERVICE,) if PROFILE.has_broker else ()
_NOVA = nova.SERVICES if PROFILE.has_nova else ()
_SWITCHES = agents.SWITCHES if PROFILE.agent_firewall else ovn.SERVICES
_AGENTS = agents.SERVICES if PROFILE.agent_firewall else ()
_INFRASTRUCTURE = (*_BROKER, *_SWITCHES, *openstack.SERVICES, *_AGENTS, *_NOVA, *_CLUSTER.SERVICES)
_SERVICES = {service.name: service for service in (*_INFRASTRUCTURE, *DEPLOYMENT.SERVICES)}
_GROUPS = {
    "kube-proxy": tuple(f"kube-proxy-{node}" for node in NODES),
    "neutron": tuple(service.name for service in openstack.NEUTRON_SERVICES),
    "octavia": tuple(service.name for service in openstack.OCTAVIA_SERVICES),
    **{f"ovs-{node}": (f"ovsdb-{node}", f"vswitchd-{node}") for node in NODES},
}
_CODE = CHECKOUT / "tools/labctl"
_BUILT_BY = STATE / "built-by"


def services() -> list[Service]:
    return list(_SERVICES.values())


def named(name: str) -> list[Service]:
    """The services that a name stands for, in starting order."""
    if name == product.STANDBY.name:
        return [product.STANDBY]
    if name not in _GROUPS and name not in _SERVICES:
        known = ", ".join(sorted([*_GROUPS, *_SERVICES, product.STANDBY.name]))
        raise LabError(f"The lab has no {name}. It has: {known}.")
    return [_SERVICES[member] for member in _GROUPS.get(name, (name,))]


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    if Path("/run/lab-host").exists():
        raise LabError("Run this on the machine itself, not on one of the lab's hosts.")
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            step("Waiting for another tools/lab to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def is_built() -> bool:
    return _BUILT_BY.exists() and all(hosts.holder(host) for host in HOSTS)


def _install(profile: Profile) -> None:
    install.everything(profile)
    if profile.has_broker:
        rabbitmq.install()
    if profile.agent_firewall:
        agents.install()
    if profile.has_nova:
        nova.install()
    if profile.has_kubeadm:
        kubeadm_images.download()
        product_image.build()


def install_needs(profile: Profile, with_kuryr: bool = False, with_image: bool = False) -> None:
    with _alone():
        _install(profile)
        if with_kuryr:
            peers.kuryr.download()
        if with_image:
            product_image.build()


def change_profile(profile: Profile) -> None:
    """Takes the lab down. Only a process that starts after this has the new profile."""
    with _alone():
        _tear_down()
        _make_state(profile)


def up() -> None:
    """With this process's profile. Leaves the calling thread in ctl's network."""
    with _alone():
        recipe = PROFILE.name + product.fingerprint(*sorted(_CODE.glob("*.py")), FILES)
        reusable = is_built() and _BUILT_BY.read_text() == recipe
        if not reusable:
            _tear_down()
        _install(PROFILE)
        product.install_checkout()
        if reusable:
            hosts.join_control_network()
            for service in _INFRASTRUCTURE:
                service.start()
        else:
            _build()
            write(_BUILT_BY, recipe)
        if PROFILE.has_kubeadm:
            chart.up()
        else:
            peers.switch(peers.OURS)
        step(f"The lab is up, with {PROFILE.summary}")


def switch_network(name: str) -> None:
    if not is_built():
        raise LabError("The lab is down. Start it with: tools/lab up")
    with _alone():
        if name == "kuryr":
            peers.kuryr.download()
        hosts.join_control_network()
        peers.switch(name)


def _make_state(profile: Profile) -> None:
    STATE.mkdir(mode=0o700)
    write(PROFILE_FILE, profile.name)


def _build() -> None:
    shutil.rmtree(LOGS, ignore_errors=True)
    _make_state(PROFILE)
    pki.make_all()
    step("Making the hosts and their switches")
    hosts.up()
    hosts.join_control_network()
    if PROFILE.has_broker:
        rabbitmq.up()
    (agents.switches_up if PROFILE.agent_firewall else ovn.up)()
    step("Starting OpenStack and Kubernetes (about a minute)")
    together(openstack.up, _CLUSTER.up)
    if PROFILE.agent_firewall:
        agents.up()
    if PROFILE.has_nova:
        nova.up()


def down() -> None:
    with _alone():
        _tear_down()
    step("The lab is down")


def _tear_down() -> None:
    # Namespaces, with their interfaces and mounts, go with their last process.
    cgroups.kill()
    cgroups.remove_all()
    hosts.remove_mount_points()
    if STATE.exists():
        shutil.rmtree(STATE)


def status() -> bool:
    """Prints each service's state, and tells whether all of them serve."""
    if not is_built():
        print("The lab is down. Start it with: tools/lab up")
        return False
    hosts.join_control_network()
    print(f"Profile {PROFILE.name}: {PROFILE.summary}")
    states = []
    network = peers.current()
    of_network = {peers.OURS: DEPLOYMENT.SERVICES, "kuryr": peers.kuryr.SERVICES}.get(network, ())
    for service in (*_INFRASTRUCTURE, *of_network):
        pid = service.pid()
        if pid:
            state = "running" if service.ready() else "not ready"
        else:
            state = "stopped" if service.was_ended() else "DIED"
        print(f"{service.name:24} {service.host:4} {state:10} {pid or ''}".rstrip())
        states.append(state)
    return set(states) == {"running"}
