"""The condition Ready, in the status of the custom resources that the controller serves."""

from datetime import UTC, datetime
from typing import NamedTuple

from k8s_neutron.kube.client import Json

READY = "Ready"
IN_FORCE = "InForce"  # The one reason with which the condition is true.

_LONGEST_MESSAGE = 1000


class Readiness(NamedTuple):
    """Whether the latest version of an object is in force, and why not."""

    reason: str
    message: str

    def condition(self, before: Json, generation: int, now: float) -> Json:
        """Return the condition. It equals the former one unless something has changed."""
        value = str(self.reason == IN_FORCE)
        since = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        if before.get("status") == value:
            since = before.get("lastTransitionTime", since)
        return {
            "type": READY,
            "status": value,
            "reason": str(self.reason),
            "message": self.message[:_LONGEST_MESSAGE],
            "observedGeneration": generation,
            "lastTransitionTime": since,
        }


APPLIED = Readiness(IN_FORCE, "The policy is in force.")
UNDER_WAY = Readiness("Pending", "Neutron has yet to take this version of the policy.")


def ready_condition(status: Json) -> Json:
    """Return the condition, which is empty until a controller has judged the object."""
    conditions = status.get("conditions") or ()
    return next((each for each in conditions if each.get("type") == READY), {})


def readiness_of(raw: Json) -> Readiness | None:
    """Return the verdict on an object's present generation, or None if there is none yet."""
    condition = ready_condition(raw.get("status") or {})
    if not condition or condition.get("observedGeneration") != raw["metadata"].get("generation"):
        return None
    return Readiness(condition.get("reason", ""), condition.get("message", ""))
