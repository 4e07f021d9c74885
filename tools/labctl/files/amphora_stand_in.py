"""Lets Octavia's real HAProxy driver configure the load balancers of Ingresses.

Its client for the agent in an amphora is replaced: files go to the lab's state, and tools/lab
amphora runs HAProxy with them. No network is plugged into that amphora.
"""

import os
import shutil
import subprocess
from pathlib import Path

from octavia.amphorae.drivers.haproxy.rest_api_driver import HaproxyAmphoraLoadBalancerDriver
from octavia.amphorae.drivers.noop_driver.driver import NoopAmphoraLoadBalancerDriver
from octavia.controller.worker.v2.tasks.network_tasks import CalculateDelta
from octavia.network.drivers.noop_driver.driver import NoopNetworkDriver
from oslo_config import cfg

FOLDER = Path(cfg.CONF.haproxy_amphora.base_path)
CERTIFICATES = Path(cfg.CONF.haproxy_amphora.base_cert_dir)


def lab(*argv):
    subprocess.run([os.environ["LAB_COMMAND"], "amphora", *argv], check=True, timeout=120)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


class Agent:
    """Stands in for the REST client of one amphora's agent."""

    def __init__(self, load_balancer):
        self._port = load_balancer.vip.port_id
        self._config = FOLDER / self._port / "haproxy.cfg"

    def get_api_version(self, *_, **__):
        return {"api_version": "1.0"}

    def get_info(self, *_, **__):
        words = subprocess.check_output(["haproxy", "-v"], text=True).split()
        return {"haproxy_version": words[2]}

    def get_details(self, *_, **__):
        return {}

    def get_cert_md5sum(self, *_, **__):
        return None

    def upload_cert_pem(self, amphora, load_balancer_id, name, pem):
        write(CERTIFICATES / load_balancer_id / name, pem)

    def delete_cert_pem(self, amphora, load_balancer_id, name):
        (CERTIFICATES / load_balancer_id / name).unlink(missing_ok=True)

    def upload_config(self, amphora, load_balancer_id, text, **_):
        write(self._config, text.encode())

    def reload_listener(self, *_, **__):
        lab(self._port, str(self._config))

    def delete_listener(self, *_):
        lab(self._port)


def also_for_real(method, load_balancer_of):
    def call(self, subject, *args):
        load_balancer = load_balancer_of(subject)
        if (load_balancer.name or "").startswith("ingress/"):
            driver = HaproxyAmphoraLoadBalancerDriver()
            driver.clients = dict.fromkeys(driver.clients, Agent(load_balancer))
            getattr(driver, method)(subject, *args)

    setattr(NoopAmphoraLoadBalancerDriver, method, call)


def deallocate_vip(self, vip):
    if vip.port_id and (FOLDER / vip.port_id).exists():
        lab(vip.port_id)
        shutil.rmtree(FOLDER / vip.port_id)


def no_delta(self, loadbalancer, availability_zone):
    """The no-op driver never plugs the VIP's network, which fails a pool's last removal."""
    return {}


def install():
    CalculateDelta.execute = no_delta
    also_for_real("update", lambda load_balancer: load_balancer)
    also_for_real("update_amphora_listeners", lambda load_balancer: load_balancer)
    also_for_real("delete", lambda listener: listener.load_balancer)
    NoopNetworkDriver.deallocate_vip = deallocate_vip
