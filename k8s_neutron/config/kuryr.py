"""What a kuryr.conf may say that we do not act on."""

from collections.abc import Iterator, Mapping

# Keys of Kuryr and keystoneauth that look like misspellings of ours.
_LOOKALIKES = {
    ("kubernetes", "nodes_subnets_driver"),
    ("neutron", "application_credential_name"),
    ("neutron", "auth_uri"),
    ("neutron", "user_name"),
}


def is_its_own(section: str, key: str) -> bool:
    return (section, key) in _LOOKALIKES


def check(sections: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Warns of each feature that the file asks for and would silently lose."""
    kubernetes = sections.get("kubernetes", {})
    if (kubernetes.get("pod_security_groups_driver") or "default") not in ("default", "policy"):
        yield (
            "[kubernetes] pod_security_groups_driver is ignored: only NetworkPolicies isolate "
            "pods. The others get the groups of [neutron_defaults] pod_security_groups."
        )
