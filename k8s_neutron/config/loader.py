"""Turns configuration files into typed options."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from oslo_config import cfg, types
from oslo_log import log as oslo_log
from oslo_log._options import list_opts as logging_options  # Its oslo.config.opts entry point.

from k8s_neutron.config import ini, kuryr
from k8s_neutron.config.options import OPTIONS
from k8s_neutron.config.sections import Config
from k8s_neutron.runtime.outcome import BadSetting

DEFAULT_FILE = Path("/etc/k8s-neutron/k8s-neutron.conf")
DEFAULT_DIRECTORY = Path("/etc/k8s-neutron/k8s-neutron.conf.d")

_LARGEST_FILE = 1 << 20


def find_files(files: Sequence[Path], directories: Sequence[Path]) -> list[Path]:
    """Return the files in reading order: a later file overrides an earlier one."""
    if not files and not directories:
        files = [DEFAULT_FILE] if _exists(DEFAULT_FILE) else []
        directories = [DEFAULT_DIRECTORY] if _exists(DEFAULT_DIRECTORY) else []
    found = [file.expanduser() for file in files]
    for directory in directories:
        try:
            found += sorted(file for file in directory.iterdir() if file.suffix == ".conf")
        except OSError as error:
            raise BadSetting(
                "--config-dir", f"cannot list {directory}: {error.strerror}."
            ) from None
    return found


def load(files: Sequence[Path]) -> Config:
    """Read the files. A bad value raises BadSetting, and a misspelt key gives a warning."""
    entries = {(entry.section, entry.key): entry for file in files for entry in _read(file)}
    options = cfg.ConfigOpts()
    oslo_log.register_options(options)
    for section, opts in (*OPTIONS.items(), *logging_options()):
        options.register_opts(opts, _group(section))
    options(args=[], default_config_files=[], default_config_dirs=[])

    known = dict(_known_options())
    sections: dict[str, dict[str, str]] = {}
    warnings = []
    previous = None
    for place, entry in entries.items():
        sections.setdefault(entry.section, {})[entry.key] = entry.value
        if place in known:
            _apply(options, known[place], entry)
        elif entry.value and (meant := _probably_meant(place, known)):
            name = f"[{entry.section}] {entry.key}"
            warnings.append(f"{entry.where}: {name} is ignored. Did you mean {meant}?")
        elif previous == (entry.section, "host_map"):
            fix = "If it belongs to host_map, write: host_map = n1:cmp1, n2:cmp2"
            warnings.append(f"{entry.where} is ignored. {fix}")
        previous = place
    _check_environment(options, known)
    cut_secrets = {place: entry.where for place, entry in entries.items() if entry.is_cut_secret}
    return Config(options, sections, [*warnings, *kuryr.lost_features(sections)], cut_secrets)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except PermissionError:
        return True  # Reading it gives the message.


def _read(file: Path) -> Iterator[ini.Entry]:
    try:
        with file.open("rb") as stream:
            content = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        fix = "Name a file that this user can read."
        raise BadSetting("--config-file", f"cannot read {file}: {error.strerror}. {fix}") from None
    if len(content) > _LARGEST_FILE:
        raise BadSetting("--config-file", f"{file} is over 1 MiB. Name the configuration file.")
    return ini.parse(ini.decode(content, str(file)), str(file))


def _group(section: str | None) -> str | None:
    return None if section == "DEFAULT" else section


def _known_options() -> Iterator[tuple[tuple[str, str], cfg.Opt]]:
    for section, opts in (*OPTIONS.items(), *logging_options()):
        for opt in opts:
            for name in (opt.dest, *(old.name for old in opt.deprecated_opts if old.name)):
                yield (section or "DEFAULT", name.replace("-", "_")), opt


def _apply(options: cfg.ConfigOpts, opt: cfg.Opt, entry: ini.Entry) -> None:
    # An empty token_file says "no token". Any other empty value says "the default".
    if entry.value or entry.key == "token_file":
        try:
            # As a default, so that oslo.config's OS_SECTION__OPTION variables still win.
            options.set_default(opt.dest, entry.value.replace("$", "$$"), _group(entry.section))
        except (ValueError, TypeError):
            name = f"[{entry.section}] {entry.key}"
            message = f"{entry.value[:60]!r} in {entry.where} is not valid. {_expected(opt)}"
            raise BadSetting(name, message) from None


def _check_environment(options: cfg.ConfigOpts, known: Mapping[tuple[str, str], cfg.Opt]) -> None:
    for (section, _), opt in known.items():
        try:
            (options if section == "DEFAULT" else options[section])[opt.dest]
        except (ValueError, cfg.Error):
            raise BadSetting(f"$OS_{section}__{opt.dest}".upper(), _expected(opt)) from None


def _expected(opt: cfg.Opt) -> str:
    """Return a sentence that says which values the option takes."""
    if choices := getattr(opt.type, "choices", None):
        return f"Write one of: {', '.join(map(str, choices))}."
    kind = "a valid value"
    if isinstance(opt.type, types.Boolean):
        kind = "true or false"
    elif isinstance(opt.type, types.Integer):
        kind = "a whole number"
    limits = ""
    if (low := getattr(opt.type, "min", None)) is not None:
        limits += f" from {low}"
    if (high := getattr(opt.type, "max", None)) is not None:
        limits += f" to {high}"
    return f"Write {kind}{limits}."


def _probably_meant(place: tuple[str, str], known: Mapping[tuple[str, str], cfg.Opt]) -> str | None:
    """Return the option that an unknown key resembles, or that has its name in another section."""
    section, key = place
    if kuryr.is_lookalike(section, key):
        return None
    sections = difflib.get_close_matches(section, OPTIONS, n=1, cutoff=0.8)
    neighbours = [name for home, name in known if home in sections]
    if close := difflib.get_close_matches(key, neighbours, n=1, cutoff=0.85):
        return f"[{sections[0]}] {close[0]}"
    homes = [home for home, name in known if name == key]
    return f"[{homes[0]}] {key}" if section in OPTIONS and len(homes) == 1 else None
