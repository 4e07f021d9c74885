import configparser
import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.config import ini
from k8s_neutron.runtime.outcome import BadSetting

NAMES = st.from_regex(r"[a-z]{1,3}_[a-z]{1,3}", fullmatch=True)
VALUES = st.from_regex(r"[\w/:=@%]([\w/:=@%.,-]{0,8}[\w/])?", fullmatch=True)
FILES = st.dictionaries(NAMES, st.dictionaries(NAMES, VALUES, min_size=1, max_size=4), max_size=3)


def read(text):
    content = text if isinstance(text, bytes) else text.encode()
    found = {}
    for entry in ini.parse(ini.decode(content, "f"), "f"):
        found.setdefault(entry.section, {})[entry.key] = entry.value
    return found


class IniTest(unittest.TestCase):
    @given(FILES, st.randoms(use_true_random=False))
    def test_a_file_means_the_same_however_it_is_typed(self, sections, random):
        pick, lines, tidy = random.choice, [], configparser.RawConfigParser()
        indent = pick(["", "  ", "\t"])
        for section, options in sections.items():
            lines.append(f"{indent}[{pick([section, section.upper()])}]{pick(['', ' # c'])}")
            for key, value in options.items():
                quote, comment = pick(["", '"', "'"]), pick(["", " ", " # a = b", "\t; it's"])
                typed = f"{key}{pick(['=', ' = ', ': '])}{quote}{value}{quote}{comment}"
                lines += [indent + typed, *pick([[], [""], ["# x = y"]])]
            tidy.read_string(f"[{section}]\n" + "".join(f"{k}={v}\n" for k, v in options.items()))
        content = pick(["\n", "\r\n"]).join(lines).encode(pick(["utf-8", "utf-8-sig", "utf-16"]))
        self.assertEqual({name: dict(tidy[name]) for name in tidy.sections()}, read(content))

    @given(st.binary(max_size=60) | st.text("[]=:#;\"' \n\ra$,", max_size=40))
    def test_anything_is_read_or_refused_by_name(self, content):
        try:
            self.assertIsInstance(read(content), dict)
        except BadSetting as refusal:
            self.assertRegex(str(refusal), r"^f( line \d+)?: ")

    def test_secrets_keep_their_odd_characters(self):
        for typed, meant in (
            ("#start", "#start"),
            ("a ;b #c", "a ;b #c"),
            ("pw  # the old one", "pw"),
            ('"a # b"', "a # b"),
            ("100%$x${y}", "100%$x${y}"),
            ("a$$b\\$c", "a$b$c"),
            ("it's\"", "it's\""),
            ("pässwörd", "pässwörd"),
        ):
            self.assertEqual({"s": {"password": meant}}, read(f"[s]\npassword = {typed}"))

    def test_empty_values(self):
        for typed in ("", '""', "''", "# nothing", '""  # nothing', "<None>"):
            self.assertEqual({"DEFAULT": {"a": "", "b": "1"}}, read(f"a = {typed}\nb = 1"))

    def test_lists_may_wrap(self):
        text = "[s]\na = x,\ny  # c\nb =\n  n1:h1\n  # c\n  n2:h2\n  c = 3\n"
        self.assertEqual({"s": {"a": "x,\ny", "b": "n1:h1\nn2:h2", "c": "3"}}, read(text))

    def test_a_bad_line_is_named_by_number_and_not_quoted(self):
        with self.assertRaisesRegex(BadSetting, "^f line 2: write either") as refusal:
            read("[neutron]\npassword hunter2\n")
        self.assertNotIn("hunter2", str(refusal.exception))
