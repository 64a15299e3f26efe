"""Runs the Python blocks of a page of Markdown. A `text` block after one is what it must print."""

import contextlib
import io
import re
import sys
from pathlib import Path

from tests.support.checking import import_nnx

_EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def find(page):
    """Each block's code, and its output or ""."""
    return _EXAMPLE.findall(page)


def run(page):
    """The blocks run in order, as one program."""
    names = {"__name__": "__main__"}
    assert find(page)
    for code, output in find(page):
        if "nnx" in code:
            import_nnx()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        assert not output or printed.getvalue() == output


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(Path(name).read_text(encoding="utf-8"))
