"""The one step that only a cloud's administrator can take.

If Octavia dies at work, the load balancer stays in PENDING, and its API lets nobody delete that.
"""

import contextlib
import re
import uuid
from contextlib import AbstractContextManager

from .. import kube_api, openstack
from ..rest import octavia
from ..shell import LabError, step
from .repeating import repeating


class Administrator:
    """Plays the cloud's administrator, who acts only on what the controller's Events ask for."""

    def __init__(self) -> None:
        self.failed: set[str] = set()

    def on_call(self) -> AbstractContextManager[None]:
        return repeating(self.answer_events, 10)

    def answer_events(self) -> None:
        with contextlib.suppress(LabError):
            events = kube_api.call("GET", "events", fieldSelector="reason=LoadBalancerStuck") or {}
            messages = " ".join(event["message"] for event in events.get("items") or ())
            for named in set(re.findall(r"load balancer ([0-9a-f-]{36})", messages)) - self.failed:
                found = octavia.find("loadbalancer", id=named)
                if any(
                    load_balancer["provisioning_status"].startswith("PENDING")
                    for load_balancer in found
                ):
                    step(f"Setting the stuck load balancer {named} to ERROR")
                    change = "update octavia.load_balancer set provisioning_status = 'ERROR'"
                    openstack.sql(f"{change} where id = '{uuid.UUID(named)}'")
                    self.failed.add(named)
