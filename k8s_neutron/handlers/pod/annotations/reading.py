"""From the texts of a pod's annotations to values, each apart from the others."""

import math
import re
from fractions import Fraction
from ipaddress import IPv4Address, ip_address

from k8s_neutron.cloud.neutron.qos import MOST_KBPS, Rates
from k8s_neutron.controller.annotation_values import Refusal, invalid, text_of
from k8s_neutron.kube import pod as keys
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.reasons import Reason

_QUANTITY = re.compile(
    r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
    r"(?:([KMGTPE])i|([mkMGTPE])|[eE]([+-]?[0-9]{1,2}))?"
)
_BITS_PER_SECOND = (10**3, 10**15)  # What kubelet accepts.


def addresses(pod: Pod) -> tuple[str, ...]:
    texts = re.findall(r"[^,\s]+", text_of(pod, keys.IP_ANNOTATION))
    fix = "Write an address without a prefix, or one of each family: 10.0.0.5, fd00::5"
    try:
        found = [ip_address(each) for each in texts]
    except ValueError:
        raise invalid(pod, keys.IP_ANNOTATION, fix) from None
    is_one_each = len({each.version for each in found}) == len(found)
    if keys.IP_ANNOTATION in pod.annotations and not (
        found and is_one_each and "%" not in "".join(texts)
    ):
        raise invalid(pod, keys.IP_ANNOTATION, fix)
    return tuple(map(str, found))


def keeps_address(pod: Pod) -> bool:
    if not (text := text_of(pod, keys.KEEP_ANNOTATION)):
        return False
    if text.lower() != "true":
        raise invalid(pod, keys.KEEP_ANNOTATION, 'Write "true" or "false".')
    if pod.stateful_set is None:
        raise not_a_replica()
    return True


def not_a_replica() -> Refusal:
    said = f"{keys.KEEP_ANNOTATION}: no StatefulSet owns this pod, so it cannot keep its address."
    fix = f"Remove the annotation, or ask for an address with {keys.IP_ANNOTATION}."
    return Refusal(Reason.ANNOTATION_INVALID, f"{said} {fix}")


def floating_address(pod: Pod) -> str | None:
    """For a pod that asks for a floating IP. None leaves the choice to Neutron."""
    if (text := text_of(pod, keys.FLOATING_ANNOTATION)).lower() == "auto":
        return None
    try:
        return str(IPv4Address(text))
    except ValueError:
        raise invalid(pod, keys.FLOATING_ANNOTATION, "Write auto, or an IPv4 address.") from None


def rates(pod: Pod) -> Rates:
    return Rates(
        *(_kbps(pod, key) if key in pod.annotations else 0 for key in keys.RATE_ANNOTATIONS)
    )


def _kbps(pod: Pod, key: str) -> int:
    if found := _QUANTITY.fullmatch(text_of(pod, key)):
        number, binary, decimal, exponent = found.groups()
        bits = Fraction(number) * Fraction(10) ** int(exponent or 0)
        if binary:
            bits *= 1024 ** ("KMGTPE".index(binary) + 1)
        elif decimal:
            bits *= Fraction(1000) ** ("m.kMGTPE".index(decimal) - 1)
        if _BITS_PER_SECOND[0] <= math.ceil(bits) <= _BITS_PER_SECOND[1]:
            return min(math.ceil(bits) // 1000, MOST_KBPS)
    raise invalid(pod, key, "Write bits per second from 1k to 1P, as in: 10M")
