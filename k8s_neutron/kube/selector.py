"""A label selector. Two that mean the same are mostly equal, however they were written."""

from collections.abc import Mapping
from typing import NamedTuple

from k8s_neutron.kube.client import Json

# For each operator: whether it has values, and whether it is negated.
_OPERATORS = {
    "In": (True, False),
    "NotIn": (True, True),
    "Exists": (False, False),
    "DoesNotExist": (False, True),
}


class Requirement(NamedTuple):
    """One condition on a label, from matchLabels or matchExpressions."""

    key: str
    values: tuple[str, ...]  # With none, any value will do.
    is_negated: bool


class Selector(NamedTuple):
    """A label selector, which matches the labels that meet all of its requirements."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, raw: Json | None) -> "Selector":
        """Return the selector in a sorted form. Raise ValueError for an unknown operator."""
        labels = (raw or {}).get("matchLabels") or {}
        found = {Requirement(key, (value,), False) for key, value in labels.items()}
        found.update(map(_requirement, (raw or {}).get("matchExpressions") or ()))
        return cls(tuple(sorted(found)))

    @property
    def size(self) -> int:
        return sum(len(requirement.values) or 1 for requirement in self.requirements)

    @property
    def required_labels(self) -> list[tuple[str, tuple[str, ...]]]:
        """Return the labels that a match must have, each with the values that it may have."""
        requirements = self.requirements
        return [(key, values) for key, values, negated in requirements if values and not negated]

    def includes(self, other: "Selector") -> bool:
        """Return True if this surely matches all that the other does. False proves nothing."""
        required = dict(other.required_labels)
        return all(
            each in other.requirements
            or (
                each.key in required
                and all(Selector((each,)).matches({each.key: v}) for v in required[each.key])
            )
            for each in self.requirements
        )

    def excludes(self, other: "Selector") -> bool:
        """Return True if surely nothing matches both. False proves nothing."""
        opposites = (each._replace(is_negated=not each.is_negated) for each in self.requirements)
        return any(Selector((opposite,)).includes(other) for opposite in opposites)

    def matches(self, labels: Mapping[str, str]) -> bool:
        for key, values, is_negated in self.requirements:
            has_label = key in labels and (not values or labels[key] in values)
            if has_label == is_negated:
                return False
        return True


def _requirement(raw: Json) -> Requirement:
    values = tuple(sorted(set(raw.get("values") or ())))
    has_values, is_negated = _OPERATORS.get(raw["operator"], (None, False))
    if has_values != bool(values):
        raise ValueError(f"{raw['operator']!r} with {len(values)} values is no known operator")
    return Requirement(raw["key"], values, is_negated)
