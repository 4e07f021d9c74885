"""From a pod's wish and the definition that it names to what the pod gets. No I/O."""

import json
from dataclasses import dataclass, replace
from ipaddress import ip_interface, ip_network

from k8s_neutron.cloud.neutron.networks import Placement, Selection
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.address_offers import MACS_OPTION, AddressOffers, Range
from k8s_neutron.config.extra_interfaces import (
    SHARED_OPTION,
    SUBNETS_OPTION,
    ExtraInterfaceSettings,
)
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
    extra: Extra
    placement: Placement | None = None  # On a Neutron network.
    is_hopeless: bool = False  # Its refusal would hold under Multus too.


class _RefusedError(Exception):
    """Says what is wrong, in words that follow the definition's name."""


def plan(
    wish: NetworkSelection,
    definition: NetworkAttachmentDefinition,
    namespace: str,
    settings: ExtraInterfaceSettings,
    topology: Topology,
) -> ExtraInterfaceSpec:
    """The namespace is the pod's."""
    if wish.namespace != namespace and not settings.shares(wish.namespace, wish.name):
        fix = f"Copy it to {namespace}, or have the operator add it to {SHARED_OPTION}."
        refusal = refused(wish, f"is another namespace's. {fix}").extra
        is_forbidden = _type_of(definition) in (*_NEUTRON_TYPES, "ovs")
        return ExtraInterfaceSpec(
            replace(refusal, is_forbidden=is_forbidden), is_hopeless=is_forbidden
        )
    is_ours, placement = _type_of(definition) in _NEUTRON_TYPES, None
    try:
        plugins = _plugins(definition)
        if is_ours:
            placement = _placement(wish, plugins[0], topology, namespace, settings.address_offers)
        _require_no_other_plugin(wish, plugins, is_ours)
        config = "" if is_ours else _ovs_config(wish, plugins[0])
    except _RefusedError as flaw:
        return ExtraInterfaceSpec(
            refused(wish, str(flaw)).extra, placement, is_ours and not placement
        )
    return ExtraInterfaceSpec(
        Extra(wish.full_name, wish.interface, config, wish.default_route), placement
    )


def refused(wish: NetworkSelection, flaw: str, *, is_awaited: bool = False) -> ExtraInterfaceSpec:
    said = f"The NetworkAttachmentDefinition {wish.full_name} {flaw}"
    extra = Extra(wish.full_name, wish.interface, "", wish.default_route, said, is_awaited)
    return ExtraInterfaceSpec(extra, is_hopeless=is_awaited)


def _type_of(definition: NetworkAttachmentDefinition) -> object:
    try:
        return next((each.get("type") for each in _plugins(definition)), None)
    except _RefusedError:
        return _NEUTRON_TYPES[0] if definition.kuryr_config else None


def _plugins(definition: NetworkAttachmentDefinition) -> list[Json]:
    """Each with the name and version of its list, if it is in one."""
    if definition.kuryr_config:
        kuryr = _object(definition.kuryr_config, KURYR_ANNOTATION)
        if kuryr.get("driverType") not in (None, "", "default", "neutron-vif", "nested-vlan"):
            raise _RefusedError(f'has a "driverType" in {KURYR_ANNOTATION}. Remove it.')
        return [{"type": _NEUTRON_TYPES[0], "subnet": kuryr.get("subnetId")}]
    if not definition.config:
        return []
    config = _object(definition.config, "spec.config")
    if "plugins" not in config:
        return [config]
    plugins = config["plugins"]
    if not isinstance(plugins, list) or not all(isinstance(each, dict) for each in plugins):
        raise _RefusedError('has "plugins" that are no list of objects. Correct it.')
    shared = {key: config[key] for key in ("name", "cniVersion") if key in config}
    return [each | shared for each in plugins]


def _object(text: str, field: str) -> Json:
    if len(text) > _LONGEST_CONFIG:
        raise _RefusedError(f"has over 16 KiB in {field}. Shorten it.")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _RefusedError(f"has no JSON in {field}: {error}. Correct it.") from None
    if not isinstance(found, dict):
        raise _RefusedError(f"has no JSON object in {field}. Correct it.")
    return found


def _require_no_other_plugin(wish: NetworkSelection, plugins: list[Json], is_ours: bool) -> None:
    """No program runs on a hypervisor because a tenant has named it."""
    if not plugins:
        raise _RefusedError(f"has no plugin in spec.config, and no {KURYR_ANNOTATION}. Add one.")
    others = plugins[1:] if is_ours or plugins[0].get("type") == "ovs" else plugins
    if others:
        kind, fix = others[0].get("type"), "Write one of the type k8s-neutron-cni or ovs."
        kind = kind[:40] if isinstance(kind, str) else None
        raise _RefusedError(f"has a plugin of the type {kind!a}, which needs Multus. {fix}")
    keys = [*wish.unhonoured, *(["cni-args"] if is_ours and wish.arguments else [])]
    if keys:
        raise _RefusedError(f'cannot honour the "{keys[0]}" that the pod asks for. Remove that.')


def _ovs_config(wish: NetworkSelection, plugin: Json) -> str:
    """With the pod's wishes where Multus would put them."""
    config = {**plugin, "name": plugin.get("name") or wish.name}
    asked = {"ips": wish.addresses, "mac": wish.mac}
    config["runtimeConfig"] = {key: value for key, value in asked.items() if value}
    if wish.arguments:
        given = config.get("args")
        given = given.get("cni") if isinstance(given, dict) else None
        config["args"] = {"cni": {**(given if isinstance(given, dict) else {}), **wish.arguments}}
    try:
        return json.dumps(config, separators=(",", ":"))
    except RecursionError:
        raise _RefusedError("is nested too deeply. Correct it.") from None


def _placement(
    wish: NetworkSelection, plugin: Json, topology: Topology, namespace: str, offers: AddressOffers
) -> Placement:
    named = [plugin[key] for key in ("subnet", "network") if plugin.get(key)]
    names = named[0] if named and isinstance(named[0], list) else named
    if len(named) != 1 or not all(isinstance(each, str) for each in names):
        raise _RefusedError('needs either a "subnet" or a "network", by name or id. Write one.')
    if isinstance(ipam := plugin.get("ipam"), dict) and ipam.get("type"):
        raise _RefusedError('has "ipam", but Neutron gives the addresses. Remove it.')
    try:
        chosen = choose_among(",".join(names)[:_LONGEST_NAMES], topology.attachable, SUBNETS_OPTION)
    except NotOfferedError as flaw:
        raise _RefusedError(flaw) from None
    ranges = offers.ranges_of(namespace)
    addresses = tuple(_given_out(text, chosen, ranges) for text in wish.addresses)
    # Others may still trust the MAC of a deleted port, and with SLAAC it decides the IPv6 address.
    if wish.mac and not offers.offers_mac(namespace, wish.mac):
        fix = f'Remove "mac", or have the operator add it to {MACS_OPTION}.'
        raise _RefusedError(f"cannot give {wish.mac}: it is not on offer to this namespace. {fix}")
    return replace(placement_on(chosen, topology), addresses=addresses, mac=wish.mac)


def placement_on(selection: Selection, topology: Topology) -> Placement:
    has_groups = selection.network.has_port_security
    return selection.placement(topology.extra_group_ids if has_groups else ())


def _given_out(text: str, selection: Selection, offered: list[Range]) -> str:
    """Every namespace may attach to these subnets, so each address needs an offer."""
    asked = ip_interface(text)
    try:
        check_address(str(asked.ip), selection.subnets, offered)
    except AddressRefusedError as error:
        raise _RefusedError(f'cannot give the "ips" that the pod asks for. {error}') from None
    for cidr in (ip_network(subnet.cidr) for subnet in selection.subnets):
        if "/" in text and asked.ip in cidr and asked.network != cidr:
            raise _RefusedError(f"has {cidr}, and not {text}. Leave the length out.")
    return str(asked.ip)
