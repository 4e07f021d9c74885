"""What tenant projects cost: in a pod's start, and in requests at rest."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from .. import kube_api, product, seed, tenants
from ..layout import DROP_INS, on_disk
from ..rest import neutron
from ..shell import step, wait_for, write
from . import pods, usage

_PAIRS = 10
_COUNTS = (0, 20, 200)
_RESYNCS, _SECONDS_BETWEEN_RESYNCS = 2, 30
_OWN, _TENANTS = "the cluster's project", "a tenant project"


def measure_starts() -> None:
    """The namespaces take turns, since a shared machine's speed drifts."""
    with _offered(1) as add_tenant:
        namespaces = {_OWN: pods.add_namespace("bench-own"), _TENANTS: add_tenant(0, {})}
        probe = pods.ping(pods.start_target("bench-own"))
        for title, options in (("warm", ""), ("new", "[vif_pool]\nports_total_max = 0\n")):
            step(f"Starting {_PAIRS} pods in each project, on {title} ports")
            with _configured("bench-pools", options):
                times = _starts(namespaces, probe)
            pods.report({f"one pod on a {title} port, in {key}": times[key] for key in times})
            ratio = statistics.median(times[_TENANTS]) / statistics.median(times[_OWN])
            print(f"one pod on a {title} port: {ratio:.2f} x the time in the cluster's project")


def measure_rest() -> None:
    """Each project has one namespace, on the shared subnet and without pods."""
    with _offered(max(_COUNTS)) as add_tenant:
        for fewer, count in zip((0, *_COUNTS), _COUNTS, strict=False):
            step(f"Bringing the number of tenant projects to {count}")
            for number in range(fewer, count):
                add_tenant(number, {product.SUBNET_ANNOTATION: seed.POD_NETWORK})
            wait_for("their security groups", partial(_have_groups, count), 3000, 5)
            pods.await_rest()
            _report_rest(count)


def _starts(namespaces: dict[str, str], probe: str) -> pods.Times:
    """The first two pairs only make the port pools."""
    times: pods.Times = {}
    for number, node in enumerate(pods.spread(_PAIRS + 2)):
        for title, namespace in namespaces.items():
            pods.await_rest()
            seconds = pods.start(f"single-{number}", [node], probe, namespace)
            times.setdefault(title, []).extend(seconds if number > 1 else ())
    pods.delete_pods("single")
    return times


def _have_groups(count: int) -> bool:
    groups = neutron.find("security_group", name="k8s-neutron-default-ingress", fields="id")
    return len(groups) >= count


def _report_rest(count: int) -> None:
    def requests() -> int:
        return sum(usage.requests(api).total() for api in ("neutron", "octavia", "keystone"))

    seconds, before = _RESYNCS * _SECONDS_BETWEEN_RESYNCS, requests()
    with usage.cpu_of_block() as used:
        time.sleep(seconds)
    cpu = f"Neutron {used[usage.NEUTRON]:.1f} s, controller {used['controller']:.1f} s"
    print(
        f"{count} tenant projects, at rest for {seconds} s: {requests() - before} requests, {cpu}"
    )


@contextlib.contextmanager
def _offered(count: int) -> Iterator[Callable[[int, dict[str, str]], str]]:
    """Yields a function that makes the numbered project, and returns its namespace."""
    projects = []

    def add_tenant(number: int, annotations: dict[str, str]) -> str:
        projects.append(tenants.create(name := f"bench-tenant-{number}"))
        return pods.add_namespace(name, annotations | {tenants.PROJECT_ANNOTATION: name})

    def is_none_recorded() -> bool:
        records = kube_api.call("GET", "namespaces/k8s-neutron/configmaps/k8s-neutron-projects")
        return not (records or {}).get("data")

    offers = ", ".join(f"bench-tenant-{number}:bench-tenant-{number}" for number in range(count))
    with _configured("bench-projects", f"[namespaces]\nprojects = {offers}\n"):
        with pods.cleared_afterwards():
            yield add_tenant
        wait_for("the controller to let go of the projects", is_none_recorded, 3000, 5)
    for project in projects:
        tenants.delete(project)


@contextlib.contextmanager
def _configured(name: str, options: str) -> Iterator[None]:
    """Restarts the controller with these options for the length of a block."""
    file = on_disk("ctl", f"{DROP_INS}/{name}.conf")
    with pods.stopped("controller"):
        write(file, options)
    try:
        yield
    finally:
        with pods.stopped("controller"):
            file.unlink()
