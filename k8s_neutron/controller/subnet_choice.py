"""Finds the existing subnets that a Namespace or a NetworkAttachmentDefinition names. No I/O.

The names are a tenant's text, so they are only ever compared with what the operator offers.
"""

from collections.abc import Iterable

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.topology import OFFER_OPTION
from k8s_neutron.kube.namespace import SUBNET_ANNOTATION
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_LONGEST_ANNOTATION = 1024
_MOST_LISTED = 10


class NotOfferedError(Exception):
    """A wrong choice of subnets. The message continues the name of what holds the choice."""


def choose_subnets(
    annotation: str, topology: Topology, offered: Iterable[Selection]
) -> Selection | None:
    """Return the subnets for a namespace, or None if it is to have a network of its own."""
    shared = None if topology.per_namespace else topology.shared
    if not annotation:
        return shared
    if len(annotation) > _LONGEST_ANNOTATION:
        raise _refusal(
            f"is over {_LONGEST_ANNOTATION} characters. Name a subnet, or one of each family."
        )
    offers = networks.merged(filter(None, (*offered, shared)))
    try:
        return choose_among(annotation, offers, OFFER_OPTION)
    except NotOfferedError as error:
        raise _refusal(str(error)) from None


def choose_among(text: str, offers: tuple[Selection, ...], option: str) -> Selection:
    """Return the network, or the subnets of one network, that the text names.

    An error names the option that makes the offers.
    """
    names = [name for part in text.split(",") if (name := part.strip())] or [text]
    named = networks.merged(_find_offer(name, offers, option) for name in names)
    if len(named) > 1:
        raise NotOfferedError("names subnets of several networks. Name those of one.")
    if not named[0].is_whole and not named[0].has_one_of_each_family:
        raise NotOfferedError("stands for several subnets of one family. Name one of each at most.")
    return named[0]


def _find_offer(name: str, offers: tuple[Selection, ...], option: str) -> Selection:
    def is_called(resource_id: str, resource_name: str) -> bool:
        return resource_id == name.lower() or resource_name == name

    found = [
        offer.only([subnet.id])
        for offer in offers
        for subnet in offer.subnets
        if is_called(subnet.id, subnet.name)
    ]
    if not found:
        found = [offer for offer in offers if is_called(offer.network.id, offer.network.name)]
    if len(found) > 1:
        raise NotOfferedError(
            f"names {name[:80]!r}, and several on offer are called that. Write the id."
        )
    if not found:
        known = [subnet.name or subnet.id for offer in offers for subnet in offer.subnets]
        choice = f"Choose from: {', '.join(known[:_MOST_LISTED])}; or have" if known else "Have"
        fix = f"{choice} the operator add it to {option}, or to a NetworkGrant."
        raise NotOfferedError(f"names {name[:80]!r}, which is not on offer. {fix}")
    return found[0]


def _refusal(message: str) -> Problem:
    return Problem(Reason.SUBNET_NOT_OFFERED, f"The namespace's {SUBNET_ANNOTATION} {message}")
