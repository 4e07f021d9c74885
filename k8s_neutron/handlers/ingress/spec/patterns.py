"""Builds L7 rules for hosts and paths. What a user has written matches only as literal text.

Octavia copies a rule's value into HAProxy's configuration with little escaping, so a value holds
no space, quote, #, & or control character.
"""

import re
import urllib.parse

from k8s_neutron.cloud.octavia.l7_model import L7Rule

LONGEST_VALUE = 255
_PLAIN = re.compile(r"[A-Za-z0-9/_-]")
_SENT_AS_IS = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) not in "?#")


def for_host(host: str) -> L7Rule:
    """Return a rule for the host, with or without a final dot and a port. A * is one label."""
    start = "[^.:]+" if host.startswith("*.") else ""
    name = _literal(host.removeprefix("*") if start else host)
    return L7Rule("HOST_NAME", "REGEX", rf"^{start}{name}\.?(:[0-9]*)?$")


def at_least_for_host(host: str) -> L7Rule:
    """Return a rule for rejecting the host, which matches more if the exact one is too long."""
    rule = for_host(host)
    return rule if fits(rule) else L7Rule("HOST_NAME", "REGEX", _literal(host[-40:]))


def for_path(path: str, is_exact: bool) -> L7Rule:
    if is_exact:
        return L7Rule("PATH", "REGEX", f"^{_literal(as_sent(path))}$")
    return L7Rule("PATH", "REGEX", f"^{_literal(as_sent(path).rstrip('/'))}(/|$)")


def as_sent(path: str) -> str:
    """Percent-encode the path as a client sends it, since HAProxy does not decode paths."""
    return urllib.parse.quote(path, safe=_SENT_AS_IS, errors="replace")


def fits(rule: L7Rule) -> bool:
    return len(rule.value) <= LONGEST_VALUE


def _literal(text: str) -> str:
    """Return a regular expression for just this text, in characters that HAProxy leaves alone."""

    def escaped(byte: int) -> str:
        if _PLAIN.fullmatch(chr(byte)):
            return chr(byte)
        return r"\." if chr(byte) == "." else rf"\x{byte:02x}"

    return "".join(map(escaped, text.encode(errors="replace")))
