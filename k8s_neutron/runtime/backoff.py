"""How long to pause before the next try."""

import random

from k8s_neutron.runtime.outcome import Outage

_LONGEST_AFTER_FAILURE = 15.0
_LONGEST_ON_REQUEST = 60.0  # A server's wrong header must not stop the work for hours.
_STEPS_THAT_MATTER = 64  # This is beyond every cap, and far from overflow.


def after_failure(
    failures: int, error: Exception | None = None, longest: float = _LONGEST_AFTER_FAILURE
) -> float:
    """Return the pause after so many failures in a row. It doubles from 0.25 s.

    The jitter keeps work that failed together from returning together.
    """
    pause = 0.25 * 2.0 ** min(failures - 1, _STEPS_THAT_MATTER)
    jitter = random.uniform(0.75, 1.0)
    return max(min(pause, longest) * jitter, requested_by(error) / jitter)


def requested_by(error: Exception | None) -> float:
    """Return the pause that the server has asked for with Retry-After, or 0."""
    return min(error.retry_after, _LONGEST_ON_REQUEST) if isinstance(error, Outage) else 0


def between_polls(polls: int, longest: float) -> float:
    """Return the pause after so many polls. It grows slowly, since a pod may be waiting."""
    return min(0.2 * 1.2 ** min(polls - 1, _STEPS_THAT_MATTER), longest)
