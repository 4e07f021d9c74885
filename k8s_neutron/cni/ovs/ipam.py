"""Runs an IPAM plugin that the operator allows, and reads its result."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any

from k8s_neutron.cni.executable import BAD_CONFIG, FAILED, TRY_AGAIN, CniError
from k8s_neutron.cni.host_files import on_host
from k8s_neutron.vif.model import Route

_SECONDS = 60
_VERSION = "0.4.0"  # Old plugins and new ones speak this, whatever the runtime speaks.
_SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class IpamResult:
    """What an IPAM plugin has allocated for an interface."""

    addresses: Mapping[str, str | None]  # Each has its prefix length, and maps to its gateway.
    routes: tuple[Route, ...] = ()
    dns: Mapping[str, Any] | None = None


def program(variables: Mapping[str, str], config: Mapping[str, Any]) -> Path:
    """Return the IPAM plugin's file in CNI_PATH, or raise a CniError."""
    name, folders = config["ipam"]["type"], variables.get("CNI_PATH", "")
    for folder in folders.split(":"):
        if folder.startswith("/"):
            file = on_host(Path(folder, name))
            if file.is_file() and os.access(file, os.X_OK):
                return file
    raise CniError(BAD_CONFIG, f"The IPAM plugin {name} is not in {folders!a}. Install it there.")


def allocate(variables: Mapping[str, str], config: Mapping[str, Any]) -> IpamResult:
    output = _run("ADD", variables, config)
    try:
        result = _parse(json.loads(output))
    except (ValueError, LookupError, TypeError, AttributeError):
        result = IpamResult({})
    if not result.addresses:
        name = config["ipam"]["type"]
        raise CniError(FAILED, f'The IPAM plugin {name} has given no address. Check "ipam".')
    return result


def release(variables: Mapping[str, str], config: Mapping[str, Any]) -> None:
    _run("DEL", variables, config)


def _run(command: str, variables: Mapping[str, str], config: Mapping[str, Any]) -> bytes:
    name = config["ipam"]["type"]
    arguments = ";".join(filter(None, ("IgnoreUnknown=1", variables.get("CNI_ARGS"))))
    try:
        done = subprocess.run(
            [program(variables, config)],
            env={**variables, "CNI_COMMAND": command, "CNI_ARGS": arguments, "PATH": _SEARCH_PATH},
            input=json.dumps({**config, "cniVersion": _VERSION}).encode(),
            capture_output=True,
            timeout=_SECONDS,
            cwd="/",
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        raise CniError(TRY_AGAIN, f"The IPAM plugin {name} does not answer: {error}") from None
    if done.returncode:
        raise CniError(FAILED, f"The IPAM plugin {name} says: {_error_text(done)[:500]}")
    return done.stdout


def _error_text(done: subprocess.CompletedProcess[bytes]) -> str:
    try:
        return str(json.loads(done.stdout)["msg"])
    except (ValueError, LookupError, TypeError):
        return (done.stderr or done.stdout).decode(errors="replace")


def _parse(result: Any) -> IpamResult:
    addresses = {
        str(ip_interface(ip["address"])): _address(ip.get("gateway")) for ip in result["ips"]
    }
    gateways = {ip_address(gateway).version: gateway for gateway in addresses.values() if gateway}
    routes = []
    for route in result.get("routes") or ():
        destination = ip_network(route["dst"], strict=False)
        routes.append(
            Route(str(destination), _address(route.get("gw")) or gateways.get(destination.version))
        )
    dns = result.get("dns")
    return IpamResult(addresses, tuple(routes), dns if isinstance(dns, dict) else None)


def _address(text: str | None) -> str | None:
    return str(ip_address(text)) if text and not ip_address(text).is_unspecified else None
