"""Damages a port that has been at rest, and times its repair. No daemon reports anything here."""

import time

from ..rest import Json
from .cloud import client
from .programs import Program

_PATIENCE = 900


def seconds_to_repair(controller: Program) -> tuple[float, float]:
    """Of edited security groups, and then of a deletion, which follows a resync closely."""
    ports = client.listed("ports", device_owner="compute:k8s-neutron", limit="100")
    edited, deleted, *_ = (port for port in ports if "purpose=pod" in port["description"])
    client.update("port", edited["id"], {"security_groups": []})
    of_edit = _seconds_until_like(edited, controller)
    client.delete("port", deleted["id"])
    return of_edit, _seconds_until_like(deleted, controller)


def _seconds_until_like(before: Json, controller: Program) -> float:
    def is_repaired() -> bool:
        found = client.listed("ports", name=before["name"])
        return any({*port["security_groups"]} == {*before["security_groups"]} for port in found)

    began = time.monotonic()
    controller.wait_until(f"the repair of {before['name']}", is_repaired, _PATIENCE)
    return time.monotonic() - began
