"""Decodes the API server's JSON, so that no single object can make a list or a watch unreadable.

The API server stores parts of an object, such as managedFields, as their author wrote them. Such a
part can be nested deeper than Python's decoder goes, and the parsers read none of them.
"""

import json
import re
from typing import Any

_DEEPEST_KEPT = 100
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


def decode(content: bytes) -> Any:
    """Return the document's value. Raise ValueError if the content is not JSON."""
    text = content.decode(errors="replace")
    try:
        return json.loads(text)
    except RecursionError:
        return json.loads(_without_deep_values(text))


def _without_deep_values(text: str) -> str:
    """Replace each array or object that is nested too deeply with null."""
    kept: list[str] = []
    depth = kept_from = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == _DEEPEST_KEPT + 1:
                kept += text[kept_from : token.start()], "null"
                kept_from = len(text)
        elif token[0] in ("]", "}"):
            if depth == _DEEPEST_KEPT + 1:
                kept_from = token.end()
            depth -= 1
    return "".join([*kept, text[kept_from:]])
