"""The examples in the manual of each release still run: unchanged, or with the upgrade step."""

import re
from pathlib import Path

import pytest

from tests.support import examples

PAGE = re.compile(r"^## (\S+)\n(.*?)(?=^## |\Z)", re.DOTALL | re.MULTILINE)
PAGES = {
    f"{manual.stem}:{page}": text
    for manual in sorted(Path(__file__).parent.glob("manual-*.md"))
    for page, text in PAGE.findall(manual.read_text(encoding="utf-8"))
}

# The steps of CHANGELOG.md, as (a pattern in a page, what a user writes in its place).
UPGRADES = {}


@pytest.mark.slow
@pytest.mark.lenient
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    text = PAGES[page]
    for old, new in UPGRADES.get(page, []):
        text, count = re.subn(old, new, text, flags=re.DOTALL)
        assert count, old
    monkeypatch.chdir(tmp_path)
    examples.run(text)
