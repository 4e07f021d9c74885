"""Reads INI files as people type them.

oslo.config's own parser keeps inline comments as part of the value, and quotes bad lines,
which may hold a password, in its errors. No message from here repeats a line.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from k8s_neutron.runtime.outcome import BadSetting

_LINE_END = re.compile(r"\r\n|\r|\n")
_SECTION = re.compile(r"\[\s*([^\[\]\s][^\[\]]*)\]\s*(?:[#;].*)?")
_ASSIGNMENT = re.compile(r"([\w.-]+)\s*([=:])(.*)")
_QUOTED = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)')\s*(?:[#;].*)?""")
_COMMENT = re.compile(r"\s[#;]")
# A password may well start with "#" or hold a ";".
_COMMENT_AFTER_SECRET = re.compile(r"\s#(\s|$)")
_SECRET = re.compile(r"(password|secret|token|passcode)$")


@dataclass(frozen=True, repr=False)
class Entry:
    """One assignment in a file. `where` names the file and the line."""

    section: str
    key: str
    value: str
    where: str
    # True for a secret without quotes whose end was dropped as a comment. oslo.config keeps it.
    is_cut_secret: bool = False


def decode(content: bytes, path: str) -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark. A guess could corrupt a password."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise _not_text(path, error.object[: error.start].decode(encoding), is_utf16) from None
    if "\0" in text:
        raise _not_text(path, text.partition("\0")[0], is_utf16)
    return text


def _not_text(path: str, text_before: str, is_utf16: bool) -> BadSetting:
    number = len(_LINE_END.split(text_before))
    cause = f"this line is not {'UTF-16' if is_utf16 else 'UTF-8'} text."
    return BadSetting(f"{path} line {number}", f"{cause} Retype it, or save the file as UTF-8.")


def parse(text: str, path: str) -> Iterator[Entry]:
    """Yield each assignment, with the lines that continue its value."""
    section = "DEFAULT"
    open_entry: Entry | None = None
    open_indent = 0
    for number, raw in enumerate(_LINE_END.split(text), 1):
        line = raw.strip().lstrip("\ufeff")
        if line.startswith(("#", ";")):
            continue
        indent = len(raw) - len(raw.lstrip())
        header, assignment = _SECTION.fullmatch(line), _ASSIGNMENT.fullmatch(line)
        if open_entry:
            may_continue = indent > open_indent or open_entry.value.endswith(",")
            if line and may_continue and not header and not _is_new_key(assignment, open_entry):
                more = _value(open_entry.key, f" {line}")
                open_entry = replace(open_entry, value=f"{open_entry.value}\n{more}".strip())
                continue
            yield open_entry
            open_entry = None
        where = f"{path} line {number}"
        if header:
            name = header[1].strip().lower()
            section = "DEFAULT" if name == "default" else name
        elif assignment:
            key = assignment[1].lower().replace("-", "_")
            value, is_cut = _value(key, assignment[3]), _is_cut_secret(key, assignment[3])
            open_entry, open_indent = Entry(section, key, value, where, is_cut), indent
        elif line:
            raise BadSetting(where, "write either [section] or name = value, or start it with #.")
    if open_entry:
        yield open_entry


def _is_new_key(assignment: re.Match[str] | None, previous: Entry) -> bool:
    """Return False for an indented "a:b" that is the next item of an unfinished list."""
    if assignment is None:
        return False
    is_finished = bool(previous.value) and ":" not in previous.value
    return assignment[2] == "=" or (is_finished and not previous.value.endswith(","))


def _is_cut_secret(key: str, text: str) -> bool:
    is_bare_secret = bool(_SECRET.search(key)) and not _QUOTED.fullmatch(text)
    return is_bare_secret and bool(_COMMENT_AFTER_SECRET.search(text))


def _value(key: str, text: str) -> str:
    if quoted := _QUOTED.fullmatch(text):
        value = quoted[1] or quoted[2] or ""
    else:
        comment = _COMMENT_AFTER_SECRET if _SECRET.search(key) else _COMMENT
        value = comment.split(text, maxsplit=1)[0].strip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            is_list_of_quoted_items = value[0] in value[1:-1] and "," in value
            if not is_list_of_quoted_items:
                value = value[1:-1]
    if value == "<None>":  # A sample file shows an unset option in this way.
        return ""
    # These are the escapes of oslo.config. Any other "$" stands for itself.
    return re.sub(r"[$\\]\$", "$", value)
