"""Knows the options in a kuryr.conf that k8s-neutron ignores."""

from collections.abc import Iterator, Mapping

# These keys of Kuryr and keystoneauth look like misspellings of k8s-neutron's options.
_LOOKALIKES = {
    ("kubernetes", "nodes_subnets_driver"),
    ("neutron", "application_credential_name"),
    ("neutron", "auth_uri"),
    ("neutron", "user_name"),
}


def is_lookalike(section: str, key: str) -> bool:
    return (section, key) in _LOOKALIKES


def lost_features(sections: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Yield a warning for each feature that the files ask for and would silently lose."""
    kubernetes = sections.get("kubernetes", {})
    if (kubernetes.get("pod_security_groups_driver") or "default") not in ("default", "policy"):
        yield (
            "[kubernetes] pod_security_groups_driver is ignored: only NetworkPolicies isolate "
            "pods. The others get the groups of [neutron_defaults] pod_security_groups."
        )
