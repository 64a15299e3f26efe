"""The examples in the manual of each release still run: unchanged, or with the upgrade step."""

import re
from pathlib import Path

import pytest

from tests.support.checking import import_nnx

EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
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
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    text = PAGES[page]
    for old, new in UPGRADES.get(page, []):
        text, count = re.subn(old, new, text, flags=re.DOTALL)
        assert count, old
    examples = EXAMPLE.findall(text)
    assert examples
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    # The example for NNX goes last, since it may skip the rest.
    for code, output in sorted(examples, key=lambda example: "nnx" in example[0]):
        if "nnx" in code:
            import_nnx()
        exec(compile(code, page, "exec"), names)
        printed = capsys.readouterr().out
        assert not output or printed == output
