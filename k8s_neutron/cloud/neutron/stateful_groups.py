"""Keeps our security groups stateful, on a cloud whose new groups may be stateless by default.

A stateless group drops the replies to what it allows. Neutron changes this property only while
no port has the group, and lets no port have groups of both kinds.
"""

import logging

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.session import CloudError, Json

LOG = logging.getLogger(__name__)

_KIND = "security_group"


def is_stateful(group: Json) -> bool:
    """Return True for a stateful group. Without stateful-security-group, a cloud has no others."""
    return group.get("stateful") is not False


def create(owned: OwnedResources, purpose: str, owner: str | None, name: str) -> Json:
    """Create a stateful group with our mark."""
    try:
        return owned.create(_KIND, purpose, owner, name=name, stateful=True)
    except CloudError as error:
        if error.status != 400 or "stateful" not in str(error):
            raise
    # Without that extension, Neutron rejects the field as unknown.
    return owned.create(_KIND, purpose, owner, name=name)


def convert_if_unused(owned: OwnedResources, group: Json) -> bool:
    """Make a stateless group of ours stateful. Return False if a port has it."""
    if is_stateful(group):
        return True
    try:
        owned.neutron_in(owned.project_with(group)).update(_KIND, group["id"], stateful=True)
    except CloudError as error:
        if error.kind != "SecurityGroupInUse":
            raise
        return False
    LOG.info("Made the security group %s stateful", group["name"])
    return True
