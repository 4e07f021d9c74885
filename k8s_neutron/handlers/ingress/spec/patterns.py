"""L7 rules for hosts and paths. Whatever a user has written matches as text, and as nothing else.

Octavia copies a rule's value into HAProxy's configuration with little escaping, so a value holds
no space, quote, #, & or control character.
"""

import re
import urllib.parse

from k8s_neutron.cloud.octavia.l7_model import L7Rule

LONGEST_VALUE = 255
_PLAIN = re.compile(r"[A-Za-z0-9/_-]")
_SENT_AS_IS = "".join(chr(each) for each in range(0x21, 0x7F) if chr(each) not in "?#")


def for_host(host: str) -> L7Rule:
    """A wildcard stands for one label. Clients may add a dot and a port."""
    start = "[^.:]+" if host.startswith("*.") else ""
    name = _literal(host.removeprefix("*") if start else host)
    return L7Rule("HOST_NAME", "REGEX", rf"^{start}{name}\.?(:[0-9]*)?$")


def at_least_for_host(host: str) -> L7Rule:
    """For a rule that closes. It may take more, where the exact one would be too long."""
    rule = for_host(host)
    return rule if fits(rule) else L7Rule("HOST_NAME", "REGEX", _literal(host[-40:]))


def for_path(path: str, is_exact: bool) -> L7Rule:
    if is_exact:
        return L7Rule("PATH", "REGEX", f"^{_literal(as_sent(path))}$")
    return L7Rule("PATH", "REGEX", f"^{_literal(as_sent(path).rstrip('/'))}(/|$)")


def as_sent(path: str) -> str:
    """HAProxy does not decode a request's path."""
    return urllib.parse.quote(path, safe=_SENT_AS_IS, errors="replace")


def fits(rule: L7Rule) -> bool:
    return len(rule.value) <= LONGEST_VALUE


def _literal(text: str) -> str:
    def escaped(byte: int) -> str:
        if _PLAIN.fullmatch(chr(byte)):
            return chr(byte)
        return r"\." if chr(byte) == "." else rf"\x{byte:02x}"

    return "".join(map(escaped, text.encode(errors="replace")))
