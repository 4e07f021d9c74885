"""How long to pause before the next try."""

import random

_LONGEST_AFTER_FAILURE = 15.0
_STEPS_THAT_MATTER = 64  # Beyond every cap, and far from overflow.


def after_failure(failures: int) -> float:
    """Doubles from 0.25 s. The jitter keeps work that failed together from returning together."""
    pause = 0.25 * 2.0 ** min(failures - 1, _STEPS_THAT_MATTER)
    return min(pause, _LONGEST_AFTER_FAILURE) * random.uniform(0.75, 1.0)


def between_looks(looks: int, longest: float) -> float:
    """Grows slowly, since a pod may be waiting for what we poll."""
    return min(0.2 * 1.2 ** min(looks - 1, _STEPS_THAT_MATTER), longest)
