"""The section [shares], which bounds what one namespace takes of the project's quotas."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from oslo_config import cfg

from k8s_neutron.config.sections import Config, Sections, invalid_value

# Each resource has the name of its option.
PORTS, LOAD_BALANCERS, FLOATING_IPS = "ports", "load_balancers", "floating_ips"
GROUPS, RULES = "security_groups", "security_group_rules"
COUNTED = (PORTS, LOAD_BALANCERS, FLOATING_IPS)  # The policy compiler counts the other two.
GRANT_FIELDS = {
    PORTS: "ports",
    LOAD_BALANCERS: "loadBalancers",
    FLOATING_IPS: "floatingIPs",
    GROUPS: "securityGroups",
    RULES: "securityGroupRules",
}
FORM = "Write a number, or a percentage from 1% to 100%, as in: 200 or 25%"

_SHARE = re.compile(r"([0-9]{1,9}) *(%?)")
_DEFAULT_PERCENT = 90  # prepare-cloud sizes the quotas so that a cluster fills 75% of them.

OPTIONS: Sections = {
    "shares": [
        *(
            cfg.StrOpt(
                name,
                default=f"{_DEFAULT_PERCENT}%",
                help=f"The most {words} of one namespace: a number, or a percentage of what the "
                "rest of the project leaves of the quota.",
            )
            for name, words in (
                (PORTS, "ports"),
                (LOAD_BALANCERS, "load balancers"),
                (FLOATING_IPS, "floating IPs"),
            )
        ),
        *(
            cfg.StrOpt(
                name,
                help=f"The most {name.replace('_', ' ')} of one namespace's NetworkPolicies and "
                "LoadBalancer Services: a number, or a percentage of the quota. "
                "By default [controller] policy_quota_percent.",
            )
            for name in (GROUPS, RULES)
        ),
    ],
}


class Share(NamedTuple):
    """The bound on one resource of a namespace."""

    amount: int
    is_percent: bool = False

    @classmethod
    def parse(cls, text: str) -> "Share":
        """Raise ValueError unless the text has the FORM."""
        match = _SHARE.fullmatch(text.strip())
        if not match or (match[2] and not 1 <= int(match[1]) <= 100):
            raise ValueError(FORM)
        return cls(int(match[1]), bool(match[2]))

    def __str__(self) -> str:
        return f"{self.amount}%" if self.is_percent else str(self.amount)


@dataclass(frozen=True)
class ShareSettings:
    """The shares of a namespace for which no grant sets them, by resource."""

    # Security groups and rules may be missing, since policy_quota_percent is their default.
    by_resource: Mapping[str, Share] = field(
        default_factory=lambda: dict.fromkeys(COUNTED, Share(_DEFAULT_PERCENT, is_percent=True))
    )

    @classmethod
    def read(cls, config: Config) -> "ShareSettings":
        written = dict(cls().by_resource)
        for resource in GRANT_FIELDS:
            if text := config.options.shares[resource]:
                try:
                    written[resource] = Share.parse(text)
                except ValueError:
                    raise invalid_value(f"[shares] {resource}", text, FORM) from None
        return cls(written)

    def of(self, resource: str, granted: Iterable[tuple[str, Share]]) -> list[Share]:
        """Return the shares of which the largest holds: those that grants set, or else ours."""
        shares = [share for name, share in granted if name == resource]
        default = self.by_resource.get(resource)
        return shares or ([default] if default else [])


def how_to_raise(resource: str) -> str:
    """Return the end of a sentence that tells a tenant how to get a larger share."""
    return (
        f"have the operator raise shares.{GRANT_FIELDS[resource]} in a NetworkGrant, "
        f"or [shares] {resource}"
    )
