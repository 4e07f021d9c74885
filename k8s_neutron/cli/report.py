"""Formats what a command has found, as tables for people or as JSON for scripts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

Row = Mapping[str, object]


@dataclass(frozen=True)
class Report:
    """A command's answer. The keys of its sections, rows and facts become JSON keys."""

    sections: Mapping[str, Sequence[Row]]
    summary: str = ""
    is_good: bool = True  # If not, the command's answer is "no".
    facts: Row = field(default_factory=dict)  # Only JSON has these. The summary tells them.

    def as_json(self) -> str:
        return json.dumps({**self.facts, **self.sections, "summary": self.summary}, indent=2)

    def as_tables(self) -> str:
        blocks = []
        for title, rows in self.sections.items():
            if not rows:
                continue
            lines = list(_table(rows))
            if len(self.sections) > 1:
                lines.insert(0, f"{title.replace('_', ' ').capitalize()}:")
            blocks.append("\n".join(lines))
        if self.summary:
            blocks.append(printable(self.summary))
        return "\n\n".join(blocks)


def printable(text: str) -> str:
    """Replace control characters, which a tenant could put in a name and a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 5, last_joint: str = ", ") -> str:
    """Join the first few names, and count the rest."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])}{last_joint}{names[-1]}"


def _table(rows: Sequence[Row]) -> Iterator[str]:
    lines = [[key.replace("_", " ").upper() for key in rows[0]]]
    lines += [[_cell(value) for value in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths)).rstrip()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    return "-" if value in (None, "") else printable(str(value))
