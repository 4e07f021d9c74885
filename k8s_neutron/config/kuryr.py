"""What a kuryr.conf may say that we do not act on."""

from collections.abc import Iterator, Mapping

from k8s_neutron.runtime.outcome import BadSetting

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
    driver = kubernetes.get("pod_vif_driver") or "neutron-vif"
    if driver != "neutron-vif":
        raise BadSetting(
            "[kubernetes] pod_vif_driver",
            f"{driver} is not supported: nodes need their own br-int. "
            "If they have one, write neutron-vif.",
        )
    if (kubernetes.get("pod_security_groups_driver") or "default") not in ("default", "policy"):
        yield (
            "[kubernetes] pod_security_groups_driver is ignored: only NetworkPolicies isolate "
            "pods. The others get the groups of [neutron_defaults] pod_security_groups."
        )
