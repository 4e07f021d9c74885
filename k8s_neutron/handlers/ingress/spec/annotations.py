"""Reads what the annotations of other controllers mean for an Ingress. No I/O."""

import difflib
from collections.abc import Mapping
from typing import NamedTuple

from k8s_neutron.handlers.service.spec.annotations import INTERNAL as INTERNAL_FOR_SERVICES
from k8s_neutron.kube.annotation_keys import PREFIX as OUR_PREFIX
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

INTERNAL = "octavia.ingress.kubernetes.io/internal"

_OF_OTHER_CONTROLLERS = "ingress.kubernetes.io/"
# These cannot be enforced. Ignoring one would open the Ingress in a way that nobody asked for.
_RESTRICTIONS = ("auth-", "whitelist-", "allowlist-", "denylist-")
# A key under one of these prefixes, or a misspelling of one, is addressed to a load balancer.
_LOAD_BALANCER_PREFIXES = (
    "octavia.ingress.kubernetes.io",
    "ingress.kubernetes.io",
    "service.beta.kubernetes.io",
    "loadbalancer.openstack.org",
    OUR_PREFIX.rstrip("/"),
)
_INTERNAL_NAMES = ("internal", INTERNAL_FOR_SERVICES.partition("/")[2])
_LEAST_SIMILARITY = 0.8  # The words external and internal have a similarity of 0.75.
_MOST_NAMED = 5


class IngressAnnotations(NamedTuple):
    """Says whether an Ingress may have a floating IP, with the Events for its annotations."""

    is_public: bool
    problems: list[Problem]


def read(annotations: Mapping[str, str]) -> IngressAnnotations:
    of_others = {key for key in annotations if _OF_OTHER_CONTROLLERS in key}
    restrictions = sorted(
        key for key in of_others if key.rpartition("/")[2].startswith(_RESTRICTIONS)
    )
    internal = {key for key in of_others if key.endswith("/internal")}
    not_false = {key for key, text in annotations.items() if text.lower() != "false"}
    misspelt = sorted(key for key in not_false - internal if _resembles_internal(key))
    is_internal = bool(internal & not_false)
    ignored = sorted(of_others.difference(restrictions, internal, misspelt))

    problems = []
    if restrictions:
        message = (
            f"The Ingress gets no floating IP, since {restrictions[0]} cannot be enforced. "
            "Remove the annotation, or use another IngressClass."
        )
        problems.append(Problem(Reason.NOT_EXPOSED, message))
    elif misspelt and not is_internal:
        message = (
            f"The Ingress gets no floating IP, since {misspelt[0]} may be meant to keep it "
            f"internal. Did you mean {INTERNAL}? Correct or remove the annotation."
        )
        problems.append(Problem(Reason.NOT_EXPOSED, message))
    if ignored:
        named = ", ".join(ignored[:_MOST_NAMED])
        message = f"The annotations of other controllers are ignored: {named}. Remove them."
        problems.append(Problem(Reason.FIELD_NOT_HONOURED, message))
    return IngressAnnotations(not (restrictions or misspelt or is_internal), problems)


def _resembles_internal(key: str) -> bool:
    """Return True for a misspelt internal annotation, and for the one that Services take."""
    prefix, _, name = key.lower().rpartition("/")
    if not (name.startswith("internal") or _is_close(name, _INTERNAL_NAMES)):
        return False
    return _OF_OTHER_CONTROLLERS in key.lower() or _is_close(prefix, _LOAD_BALANCER_PREFIXES)


def _is_close(word: str, real_words: tuple[str, ...]) -> bool:
    return bool(difflib.get_close_matches(word, real_words, n=1, cutoff=_LEAST_SIMILARITY))
