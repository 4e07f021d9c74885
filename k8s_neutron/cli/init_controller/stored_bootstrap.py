"""Returns bootstrap's options from the cluster, and runs bootstrap only if its inputs are new."""

import json
import logging
from collections.abc import Callable, Container, Mapping
from dataclasses import asdict

from k8s_neutron.cli.bootstrap.plan import BootstrapFlags
from k8s_neutron.config import ini
from k8s_neutron.config.sections import Config
from k8s_neutron.kube import init_map
from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.cluster import cluster_id

LOG = logging.getLogger(__name__)

Options = Mapping[str, str]  # A key has the form section.option.

# bootstrap reads these options. A change of any other needs no request to OpenStack.
_INPUT_OPTIONS = {
    "kubernetes": "endpoints_driver_octavia_provider pod_subnets_driver service_cidrs",
    "namespace_subnet": "pod_router pod_subnet_pool",
    "neutron_defaults": "external_svc_net node_security_groups node_subnet offered_subnets "
    "pod_security_groups pod_subnet project resource_tags service_subnet",
}
_OFFERS = "neutron_defaults.offered_subnets"


def ensure(
    kube: Kube,
    config: Config,
    flags: BootstrapFlags,
    await_turn: Callable[[], object],
    bootstrap: Callable[[Options], str],
) -> Options:
    """Return the options for the controller.

    await_turn returns once no other replica can bootstrap. bootstrap takes the options that stay
    from earlier runs, and returns what the command of that name prints.
    """
    configured = _configured(config)
    given = {name: value for name, value in asdict(flags).items() if value}
    inputs: Json = {"cluster": cluster_id(kube), "flags": given, "options": configured}
    inputs = json.loads(json.dumps(inputs, default=str))
    stored = init_map.read(kube)
    if not _is_current(stored, inputs):
        await_turn()
        stored = init_map.read(kube)
    if _is_current(stored, inputs):
        LOG.info("The ConfigMap %s has the result of bootstrap.", init_map.NAME)
        return stored.options
    # Earlier choices stay, since another router or provider would break what runs. An offer does
    # not stay, so that the operator can withdraw it.
    kept = _without(stored.options, {*configured, _OFFERS})
    printed = ini.parse(bootstrap(kept), "bootstrap")
    options = kept | {f"{entry.section}.{entry.key}": entry.value for entry in printed}
    init_map.write_bootstrap(kube, inputs, options)
    LOG.info("Stored the result of bootstrap in the ConfigMap %s.", init_map.NAME)
    return options


def read(kube: Kube, config: Config) -> Options:
    """Return the options of earlier runs that the operator has not set, without a new run."""
    return _without(init_map.read(kube).options, _configured(config))


def as_ini(options: Options) -> str:
    lines, last_section = [], None
    for key, value in sorted(options.items()):
        section, _, name = key.partition(".")
        if section != last_section:
            lines.append(f"[{section}]\n")
        lines.append(f"{name} = {value.replace('$', '$$')}\n")
        last_section = section
    return "".join(lines)


def _configured(config: Config) -> dict[str, str]:
    return {
        f"{section}.{name}": value
        for section, names in _INPUT_OPTIONS.items()
        for name, value in config.sections.get(section, {}).items()
        if name in names.split()
    }


def _without(options: Options, keys: Container[str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key not in keys}


def _is_current(stored: init_map.InitState, inputs: Json) -> bool:
    return bool(stored.options) and stored.inputs == inputs
