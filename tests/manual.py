"""The examples of the README and the docs, for tests to run."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    fenced = re.compile(rf"^ *```{language}\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for page in pages for block in fenced.findall(page.read_text())]


def example(page, language, words):
    """The only block of the page that has these words."""
    (only,) = (block for block in blocks(language, [ROOT / "docs" / page]) if words in block)
    return only
