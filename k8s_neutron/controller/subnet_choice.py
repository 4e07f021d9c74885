"""Which existing subnets a namespace or a definition names. No I/O.

That is a tenant's text. It is only ever compared with what the operator offers.
"""

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.topology import OFFER_OPTION
from k8s_neutron.kube.namespace import SUBNET_ANNOTATION
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_LONGEST = 1024
_LISTED = 10


class NotOfferedError(Exception):
    """Says what is wrong, in words that follow the name of whatever holds the text."""


def choose_subnets(annotation: str, topology: Topology) -> Selection | None:
    """None stands for a network of the namespace's own."""
    shared = None if topology.per_namespace else topology.shared
    if not annotation:
        return shared
    if len(annotation) > _LONGEST:
        raise _refusal(f"is over {_LONGEST} characters. Name a subnet, or one of each family.")
    offers = networks.merged([*topology.offers, *([shared] if shared else [])])
    try:
        return choose_among(annotation, offers, OFFER_OPTION)
    except NotOfferedError as flaw:
        raise _refusal(str(flaw)) from None


def choose_among(text: str, offers: tuple[Selection, ...], option: str) -> Selection:
    """The text names a network, or subnets of one. The option is the one that makes the offers."""
    names = [name for each in text.split(",") if (name := each.strip())] or [text]
    named = networks.merged(_offer_called(name, offers, option) for name in names)
    if len(named) > 1:
        raise NotOfferedError("names subnets of several networks. Name those of one.")
    if not named[0].is_whole and not named[0].has_one_of_each_family:
        raise NotOfferedError("stands for several subnets of one family. Name one of each at most.")
    return named[0]


def _offer_called(name: str, offers: tuple[Selection, ...], option: str) -> Selection:
    def is_called(its_id: str, its_name: str) -> bool:
        return its_id == name.lower() or its_name == name

    found = [
        offer.only([subnet.id])
        for offer in offers
        for subnet in offer.subnets
        if is_called(subnet.id, subnet.name)
    ] or [offer for offer in offers if is_called(offer.network.id, offer.network.name)]
    if len(found) > 1:
        raise NotOfferedError(
            f"names {name[:80]!r}, and several on offer are called that. Write the id."
        )
    if not found:
        known = [each.name or each.id for offer in offers for each in offer.subnets]
        choice = f"Choose from: {', '.join(known[:_LISTED])}; or have" if known else "Have"
        fix = f"{choice} the operator add it to {option}."
        raise NotOfferedError(f"names {name[:80]!r}, which is not on offer. {fix}")
    return found[0]


def _refusal(flaw: str) -> Problem:
    return Problem(Reason.SUBNET_NOT_OFFERED, f"The namespace's {SUBNET_ANNOTATION} {flaw}")
