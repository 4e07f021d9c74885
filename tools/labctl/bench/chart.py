"""A bar chart of seconds, as SVG. Each panel has a scale of its own."""

from collections.abc import Mapping
from html import escape

_WIDTH, _LABELS, _LONGEST_BAR, _ROW = 720, 220, 420, 26


def bars(panels: Mapping[str, Mapping[str, float]], stressed: str) -> str:
    parts, y = [], 0
    for title, values in panels.items():
        y += _ROW + 8
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, seconds in values.items():
            y += _ROW
            length = round(_LONGEST_BAR * seconds / max(values.values()))
            colour = "#1565c0" if name.startswith(stressed) else "#9e9e9e"
            bar = f'x="{_LABELS}" y="{y - 14}" width="{length}" height="18" fill="{colour}"'
            parts += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f"<rect {bar}/>",
                f'<text x="{_LABELS + length + 8}" y="{y}">{seconds:.2f} s</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + _ROW}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
