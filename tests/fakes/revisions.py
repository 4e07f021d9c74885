"""Neutron's revision numbers, by which a large project is listed."""

_KINDS = "port network subnet floatingip security_group address_group policy".split()
_WITHOUT_REVISION = ("revision_number", "qos_network_policy_id")


class FakeRevisions:
    """Tests edit resources in place, so a revision rises when a request finds a difference.

    That is slow, so it is off until a test sets has_revisions.
    """

    has_revisions = False

    def raise_revisions(self):
        seen = self.__dict__.setdefault("_contents", {})
        for kind in _KINDS:
            for resource in self.store[kind].values() if self.has_revisions else ():
                content = repr(
                    [pair for pair in resource.items() if pair[0] not in _WITHOUT_REVISION]
                )
                if seen.get(resource["id"]) != content:
                    seen[resource["id"]] = content
                    resource["revision_number"] = resource.get("revision_number", 0) + 1
