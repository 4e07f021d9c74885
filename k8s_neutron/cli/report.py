"""What a command has found: tables for people, or JSON for scripts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

Row = Mapping[str, object]


@dataclass(frozen=True)
class Report:
    sections: Mapping[str, Sequence[Row]]
    summary: str = ""
    is_good: bool = True  # If not, the command's answer is "no".
    facts: Row = field(default_factory=dict)  # For scripts: what the summary says in words.

    def as_json(self) -> str:
        return json.dumps({**self.facts, **self.sections, "summary": self.summary}, indent=2)

    def as_tables(self) -> str:
        blocks = []
        for title, rows in self.sections.items():
            heading = [f"{title.replace('_', ' ').capitalize()}:"] * (len(self.sections) > 1)
            blocks += ["\n".join([*heading, *_table(rows)])] if rows else []
        return "\n\n".join(filter(None, [*blocks, printable(self.summary)]))


def printable(text: str) -> str:
    """Tenants write names and messages, and a terminal obeys some characters."""
    return "".join(each if each.isprintable() else "?" for each in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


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
