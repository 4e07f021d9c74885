"""Sets options in k8s-neutron.conf by appending them, so that no line of the operator's is lost."""

import logging
import textwrap
from collections.abc import Mapping

from k8s_neutron.cli.install.host import Host
from k8s_neutron.config import ini

LOG = logging.getLogger(__name__)

Options = Mapping[tuple[str, str], str]  # The values, by section and key.

_HEADING = "# Added by k8s-neutron install. Where an option appears twice, the later value wins."


def options_in(text: str, source: str) -> Options:
    return {(entry.section, entry.key): entry.value for entry in ini.parse(text, source)}


def set_options(host: Host, wanted: Options) -> None:
    """Append those options that have another value now. None of them may be a secret."""
    file, config = host.config_file, host.config()
    text = ini.decode(file.read_bytes(), str(file)) if file.exists() else ""
    in_file = options_in(text, str(file))
    sections: dict[str, str] = {}
    for (section, key), value in wanted.items():
        present = config.sections.get(section, {}).get(key)
        if present == value:
            continue
        if present != in_file.get((section, key)):
            message = "Kept [%s] %s, which a file in %s.d sets. Otherwise it would be: %s"
            LOG.warning(message, section, key, file, value)
            continue
        line = f"{key} = {value.replace('$', '$$')}\n"
        sections[section] = sections.get(section, f"[{section}]\n") + line
    if not sections:
        return
    added = "".join(sections.values())
    # The empty line also ends a list whose last line has a comma.
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    host.rewrite(file, f"{text}{gap}{_HEADING}\n{added}".encode())
    LOG.info("%s", textwrap.indent(added.rstrip(), "    "))
