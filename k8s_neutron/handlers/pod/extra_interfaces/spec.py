"""Decides what a pod gets for one NetworkAttachmentDefinition that it names. No I/O."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_interface, ip_network

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.cloud.neutron.networks import Placement, Selection
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.address_offers import MACS_OPTION, Range
from k8s_neutron.config.extra_interfaces import (
    SHARED_OPTION,
    SUBNETS_OPTION,
    ExtraInterfaceSettings,
)
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.controller.subnet_choice import NotOfferedError, choose_among
from k8s_neutron.handlers.pod.address_choice import AddressRefusedError, check_address
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.network_attachment_definition import (
    KURYR_ANNOTATION,
    NetworkAttachmentDefinition,
)
from k8s_neutron.kube.network_selection import NetworkSelection
from k8s_neutron.vif.model import Extra

_NEUTRON_TYPES = ("k8s-neutron-cni", "kuryr-cni")
_LONGEST_CONFIG = 16 * 1024
_LONGEST_NAMES = 1024


@dataclass(frozen=True)
class ExtraInterfaceSpec:
    """One extra interface, or its refusal, as the VIF annotation is to describe it."""

    extra: Extra
    placement: Placement | None = None  # Only an interface on a Neutron network has one.
    fails_under_multus: bool = False  # The refusal would hold under Multus too.


class _RefusedError(Exception):
    """Says what is wrong, in words that follow the definition's name."""


def plan(
    selection: NetworkSelection,
    definition: NetworkAttachmentDefinition,
    namespace: str,
    settings: ExtraInterfaceSettings,
    topology: Topology,
    offers: NamespaceOffers,
) -> ExtraInterfaceSpec:
    """Return the spec of the interface for a pod of this namespace."""
    plugin_type = _type_of(definition)
    is_neutron = plugin_type in _NEUTRON_TYPES
    is_shared = settings.shares(selection.namespace, selection.name)
    if selection.namespace != namespace and not is_shared:
        fix = f"Copy it to {namespace}, or have the operator add it to {SHARED_OPTION}."
        is_forbidden = is_neutron or plugin_type == "ovs"
        extra = refused(selection, f"is another namespace's. {fix}")
        extra = replace(extra, is_forbidden=is_forbidden)
        return ExtraInterfaceSpec(extra, fails_under_multus=is_forbidden)
    placement = None
    try:
        plugins = _plugins(definition)
        if is_neutron:
            placement = _placement(selection, plugins[0], topology, offers)
        _require_no_other_plugin(selection, plugins, is_neutron)
        config = "" if is_neutron else _ovs_config(selection, plugins[0])
    except _RefusedError as error:
        extra = refused(selection, str(error))
        return ExtraInterfaceSpec(extra, placement, fails_under_multus=is_neutron and not placement)
    extra = Extra(selection.full_name, selection.interface, config, selection.default_route)
    if config:
        extra = replace(extra, granted_vlans=_granted_vlans(plugins[0], offers))
    return ExtraInterfaceSpec(extra, placement)


def refused(selection: NetworkSelection, cause: str, *, is_awaited: bool = False) -> Extra:
    """Return a refused interface. The cause continues a sentence that names the definition."""
    message = f"The NetworkAttachmentDefinition {selection.full_name} {cause}"
    return Extra(
        selection.full_name, selection.interface, "", selection.default_route, message, is_awaited
    )


def _type_of(definition: NetworkAttachmentDefinition) -> object:
    """Return the type of the definition's first plugin, which a tenant may make any JSON value."""
    try:
        plugins = _plugins(definition)
    except _RefusedError:
        return _NEUTRON_TYPES[0] if definition.kuryr_config else None
    return plugins[0].get("type") if plugins else None


def _plugins(definition: NetworkAttachmentDefinition) -> list[Json]:
    """Return each plugin's configuration, with the name and version of its list if it has one."""
    if definition.kuryr_config:
        kuryr = _json_object(definition.kuryr_config, KURYR_ANNOTATION)
        if kuryr.get("driverType") not in (None, "", "default", "neutron-vif", "nested-vlan"):
            raise _RefusedError(f'has a "driverType" in {KURYR_ANNOTATION}. Remove it.')
        return [{"type": _NEUTRON_TYPES[0], "subnet": kuryr.get("subnetId")}]
    if not definition.config:
        return []
    config = _json_object(definition.config, "spec.config")
    if "plugins" not in config:
        return [config]
    plugins = config["plugins"]
    if not isinstance(plugins, list) or not all(isinstance(plugin, dict) for plugin in plugins):
        raise _RefusedError('has "plugins" that are no list of objects. Correct it.')
    shared = {key: config[key] for key in ("name", "cniVersion") if key in config}
    return [plugin | shared for plugin in plugins]


def _json_object(text: str, field: str) -> Json:
    if len(text) > _LONGEST_CONFIG:
        raise _RefusedError(f"has over 16 KiB in {field}. Shorten it.")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _RefusedError(f"has no JSON in {field}: {error}. Correct it.") from None
    if not isinstance(found, dict):
        raise _RefusedError(f"has no JSON object in {field}. Correct it.")
    return found


def _require_no_other_plugin(
    selection: NetworkSelection, plugins: list[Json], is_neutron: bool
) -> None:
    """Refuse all other plugins: no program runs on a hypervisor because a tenant has named it."""
    if not plugins:
        raise _RefusedError(f"has no plugin in spec.config, and no {KURYR_ANNOTATION}. Add one.")
    others = plugins[1:] if is_neutron or plugins[0].get("type") == "ovs" else plugins
    if others:
        fix = "Write one of the type k8s-neutron-cni or ovs."
        kind = others[0].get("type")
        kind = kind[:40] if isinstance(kind, str) else None
        raise _RefusedError(f"has a plugin of the type {kind!a}, which needs Multus. {fix}")
    keys = list(selection.unhonoured)
    if is_neutron and selection.arguments:
        keys.append("cni-args")
    if keys:
        raise _RefusedError(f'cannot honour the "{keys[0]}" that the pod asks for. Remove that.')


def _ovs_config(selection: NetworkSelection, plugin: Json) -> str:
    """Return the plugin's configuration, with the pod's requests where Multus would put them."""
    config = {**plugin, "name": plugin.get("name") or selection.name}
    asked = {"ips": selection.addresses, "mac": selection.mac}
    config["runtimeConfig"] = {key: value for key, value in asked.items() if value}
    if selection.arguments:
        config["args"] = {"cni": {**_cni_args(config), **selection.arguments}}
    try:
        return json.dumps(config, separators=(",", ":"))
    except RecursionError:
        raise _RefusedError("is nested too deeply. Correct it.") from None


def _granted_vlans(plugin: Json, offers: NamespaceOffers) -> tuple[str, ...]:
    """Return what grants offer on the plugin's bridge. The node checks the plugin against that."""
    bridge = {key.lower(): value for key, value in plugin.items()}.get("bridge")
    return tuple(entry for entry in offers.vlans if entry.partition(":")[0] == bridge)


def _cni_args(config: Json) -> Json:
    args = config.get("args")
    cni_args = args.get("cni") if isinstance(args, dict) else None
    return cni_args if isinstance(cni_args, dict) else {}


def _placement(
    selection: NetworkSelection,
    plugin: Json,
    topology: Topology,
    offers: NamespaceOffers,
) -> Placement:
    named = [plugin[key] for key in ("subnet", "network") if plugin.get(key)]
    names = named[0] if named and isinstance(named[0], list) else named
    if len(named) != 1 or not all(isinstance(name, str) for name in names):
        raise _RefusedError('needs either a "subnet" or a "network", by name or id. Write one.')
    if isinstance(ipam := plugin.get("ipam"), dict) and ipam.get("type"):
        raise _RefusedError('has "ipam", but Neutron gives the addresses. Remove it.')
    offered = networks.merged(offers.extra_subnets)
    try:
        chosen = choose_among(",".join(names)[:_LONGEST_NAMES], offered, SUBNETS_OPTION)
    except NotOfferedError as error:
        raise _RefusedError(error) from None
    addresses = tuple(_checked_address(text, chosen, offers.ranges) for text in selection.addresses)
    # Others may still trust the MAC of a deleted port, and with SLAAC it decides the IPv6 address.
    if selection.mac and not offers.has_mac(selection.mac):
        fix = f'Remove "mac", or have the operator add it to {MACS_OPTION}.'
        raise _RefusedError(
            f"cannot give {selection.mac}: it is not on offer to this namespace. {fix}"
        )
    return replace(placement_on(chosen, topology), addresses=addresses, mac=selection.mac)


def placement_on(offer: Selection, topology: Topology) -> Placement:
    """Return the placement of an extra port on these offered subnets."""
    has_groups = offer.network.has_port_security
    return offer.placement(topology.extra_group_ids if has_groups else ())


def _checked_address(text: str, offer: Selection, offered: Sequence[Range]) -> str:
    """Return the bare address. It needs an offer, since other namespaces may use these subnets."""
    asked = ip_interface(text)
    try:
        check_address(str(asked.ip), offer.subnets, offered)
    except AddressRefusedError as error:
        raise _RefusedError(f'cannot give the "ips" that the pod asks for. {error}') from None
    for cidr in (ip_network(subnet.cidr) for subnet in offer.subnets):
        if "/" in text and asked.ip in cidr and asked.network != cidr:
            raise _RefusedError(f"has {cidr}, and not {text}. Leave the length out.")
    return str(asked.ip)
