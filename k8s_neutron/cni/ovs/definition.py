"""A configuration of the type ovs, checked against what the operator offers. No I/O.

The configuration is a tenant's text. As for plugins in Go, the case of its keys does not matter.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from ipaddress import ip_interface
from typing import Any

from k8s_neutron.cni.executable import BAD_CONFIG, UNSUPPORTED_FIELD, CniError
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.config.extra_interfaces import ALL_VLANS, OvsOffer

_PATHS = ("socket_file", "configuration_path", "deviceid")
# This matches keys such as dataDir, resolvConf, daemonSocketPath, log_file and kubeconfig.
_PATH_KEY = re.compile(r".*(dir|path|file|conf|config|socket)", re.DOTALL)
_MAC = re.compile(r"[0-9a-f][02468ace](:[0-9a-f]{2}){5}")
_OVN_PORT = re.compile(r"[\w.:-]{1,255}", re.ASCII)
_LINK_RETRIES, _LINK_MILLISECONDS = 5, 600
_LINK_SECONDS = (10, 60)  # A busy ovs-vswitchd takes longer than ovs-cni's default.
_DEEPEST = 16
_OVNS_BRIDGE = "br-int"


@dataclass(frozen=True)
class BridgePortSpec:
    """An interface's place on its bridge. The field names are stored in the attachment's record."""

    bridge: str
    tag: int | None = None  # Without a tag, the port is a trunk.
    trunks: tuple[int, ...] = ()  # A trunk without any has every VLAN.
    ofport: int | None = None
    interface_type: str = ""
    ovn_port: str = ""


@dataclass(frozen=True)
class OvsNetConf:
    """A configuration that has passed every check."""

    port_spec: BridgePortSpec
    mtu: int
    mac: str
    addresses: tuple[str, ...]  # The pod asks for these.
    link_seconds: float
    ipam_config: dict[str, Any] | None  # This is all that the IPAM plugin gets to read.


def parse(request: CniRequest, offer: OvsOffer) -> OvsNetConf:
    """Return the request's configuration, or raise a CniError that says what to change."""
    config = _fields(request.config, "The configuration")
    for key in _PATHS:
        if config.get(key):
            fix = "Remove it. The node's [os_vif_ovs] ovsdb_connection names the socket."
            raise CniError(UNSUPPORTED_FIELD, f'"{key}" would name a path on the node. {fix}')
    runtime = _fields(config.get("runtimeconfig"), '"runtimeConfig"')
    arguments = _fields(_fields(config.get("args"), '"args"').get("cni"), '"args.cni"')
    from_runtime = {key.lower(): value for key, value in request.arguments.items() if value}
    asked = {**arguments, **from_runtime, **runtime}
    retries = _number(config, "link_state_check_retries", range(10**6)) or _LINK_RETRIES
    interval = _number(config, "link_state_check_interval", range(10**9)) or _LINK_MILLISECONDS
    addresses, ipam_config = _addresses(runtime), _ipam_config(request, config, offer)
    if addresses and not ipam_config:
        raise _bad('The pod asks for "ips", but there is no "ipam". Add one, such as static.')
    return OvsNetConf(
        port_spec=_port_spec(config, _text(asked, "ovnport"), offer),
        mtu=_mtu(config, offer),
        mac=_mac(_text(asked, "mac")),
        addresses=addresses,
        link_seconds=min(max(retries * interval / 1000, _LINK_SECONDS[0]), _LINK_SECONDS[1]),
        ipam_config=ipam_config,
    )


def _port_spec(config: Mapping[str, Any], ovn_port: str, offer: OvsOffer) -> BridgePortSpec:
    if ovn_port and not offer.allows_ovn_port:
        fix = "Remove it, or have the operator set [ovs_networks] allow_ovn_port."
        raise _bad(f'"ovnPort" is off, since it would let a pod take a VM\'s port. {fix}')
    if ovn_port and not _OVN_PORT.fullmatch(ovn_port):
        raise _bad('"ovnPort" must be the name of a logical port.')
    bridge = _text(config, "bridge") or (_OVNS_BRIDGE if ovn_port else "")
    if not bridge:
        raise _bad('The configuration has no "bridge". Name one.')
    _require_listed("bridge", bridge, offer.bridges, "bridges")
    interface_type = _text(config, "interface_type")
    _require_listed(
        "interface_type", interface_type or "system", offer.interface_types, "interface_types"
    )
    trunks = _trunks(config.get("trunk") or [])
    tag = None if config.get("vlan") is None else _number(config, "vlan", ALL_VLANS[:-1])
    if trunks or tag is not None:
        _require_vlans(trunks or [tag or 0], bridge, offer, "")
    elif not (ovn_port and bridge == _OVNS_BRIDGE):
        _require_vlans(ALL_VLANS, bridge, offer, 'With no "vlan" and no "trunk", it has them all. ')
    has_ofport = config.get("ofport_request")
    ofport = _number(config, "ofport_request", range(1, 65280)) if has_ofport else None
    return BridgePortSpec(bridge, None if trunks else tag, trunks, ofport, interface_type, ovn_port)


def _mtu(config: Mapping[str, Any], offer: OvsOffer) -> int:
    mtu = _number(config, "mtu", range(68, 65536)) if config.get("mtu") else 0
    if 0 < mtu < offer.min_mtu:
        fix = "Raise it, or have the operator lower [ovs_networks] min_mtu on this node."
        raise _bad(f'"mtu" is below {offer.min_mtu}, and would lower that of the bridge. {fix}')
    return mtu


def _trunks(items: object) -> tuple[int, ...]:
    form = '"trunk" must be a list such as [{"id": 42}, {"minID": 100, "maxID": 199}].'
    if not isinstance(items, list) or len(items) > len(ALL_VLANS):
        raise _bad(form)
    vlans: set[int] = set()
    for raw in items:
        item = _fields(raw, 'Each part of "trunk"')
        keys = [key for key in ("id", "minid", "maxid") if item.get(key) is not None]
        ids = {key: _number(item, key, ALL_VLANS) for key in keys}
        if not ids or ("minid" in ids) != ("maxid" in ids):
            raise _bad(form)
        if "minid" in ids and ids["minid"] > ids["maxid"]:
            raise _bad(f'"trunk" has a minID of {ids["minid"]}, above its maxID. Swap them.')
        vlans.update(range(ids.get("minid", 1), ids.get("maxid", 0) + 1), ids.values())
    return tuple(sorted(vlans))


def _require_vlans(vlans: Iterable[int], bridge: str, offer: OvsOffer, because: str) -> None:
    offered = offer.vlans_on(bridge)
    for vlan in vlans:
        if vlan not in offered:
            spans = [span for where, span in offer.vlans if where in (None, bridge)]
            known = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
            message = f"The VLAN {vlan} is not on offer on {bridge}. {because}"
            raise _bad(message + _choice(known, "vlans"))


def _require_listed(key: str, value: str, listed: Iterable[str], option: str) -> None:
    if value not in listed:
        raise _bad(f"The {key} {value[:60]!a} is not on offer. {_choice(list(listed), option)}")


def _choice(known: list[str], option: str) -> str:
    choice = f"Choose from: {', '.join(known[:10])}; or have" if known else "Have"
    return f"{choice} the operator add it to [ovs_networks] {option} on this node."


def _ipam_config(
    request: CniRequest, config: Mapping[str, Any], offer: OvsOffer
) -> dict[str, Any] | None:
    """Build the IPAM plugin's configuration anew, so that it finds no second, unchecked "IPAM"."""
    program = _text(_fields(config.get("ipam"), '"ipam"'), "type")
    if not program:
        return None
    _require_listed("IPAM type", program, offer.ipam_types, "ipam_types")
    runtime = _fields(config.get("runtimeconfig"), '"runtimeConfig"')
    passed = {key: config[key] for key in ("ipam", "args", "dns") if config.get(key)}
    passed["runtimeConfig"] = {
        key: runtime[key.lower()] for key in ("ips", "ipRanges") if key.lower() in runtime
    }
    for key in _path_keys(list(passed.values()), "", _DEEPEST):
        raise CniError(UNSUPPORTED_FIELD, f"{key[:60]!a} would name a path on the node. Remove it.")
    ipam = {**_without(passed["ipam"], "type"), "type": program}
    return {**passed, "ipam": ipam, "name": request.network, "type": "ovs"}


def _path_keys(value: object, key: str, depth: int) -> Iterator[str]:
    """Yield each key below this value that could name a path on the node."""
    if depth == 0:
        raise _bad("The configuration is nested too deeply.")
    is_path = isinstance(value, str) and (value.startswith("/") or "../" in value)
    # Go takes some letters outside ASCII for k and s.
    if value and (is_path or _PATH_KEY.fullmatch(key.lower()) or not key.isascii()):
        yield key
    elif isinstance(value, dict):
        for child_key, child in value.items():
            yield from _path_keys(child, child_key, depth - 1)
    elif isinstance(value, list):
        for child in value:
            yield from _path_keys(child, key, depth - 1)


def _addresses(runtime: Mapping[str, Any]) -> tuple[str, ...]:
    listed = runtime.get("ips") or []
    try:
        if isinstance(listed, list) and all(isinstance(address, str) for address in listed):
            return tuple(str(ip_interface(address).ip) for address in listed)
    except ValueError:
        pass
    raise _bad('"ips" must be a list of addresses.')


def _mac(text: str) -> str:
    mac = text.lower().replace("-", ":")
    if mac and (not _MAC.fullmatch(mac) or not mac.strip("0:")):
        raise _bad(f"{text[:40]!a} is not a unicast MAC address. Write one like 02:00:00:12:34:56.")
    return mac


def _fields(value: object, what: str) -> dict[str, Any]:
    """Return a JSON object with its keys in lower case. what names the object in an error."""
    if value is not None and not isinstance(value, dict):
        raise _bad(f"{what} must be a JSON object.")
    return {key.lower(): field for key, field in (value or {}).items()}


def _without(fields: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: field for name, field in fields.items() if name.lower() != key}


def _text(fields: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := fields.get(key), str | None):
        raise _bad(f'"{key}" must be text, in quotes.')
    return value or ""


def _number(fields: Mapping[str, Any], key: str, span: range) -> int:
    value = fields.get(key)
    if value is None:
        return 0
    if type(value) is not int or value not in span:
        shown = f"{value!a:.20}" if isinstance(value, int | float | str) else "what it is"
        raise _bad(f'"{key}" must be a number from {span[0]} to {span[-1]}, not {shown}.')
    return value


def _bad(message: str) -> CniError:
    return CniError(BAD_CONFIG, message)
