"""Hooks for mkdocs: the README is the home page, the reference gets the docstrings of the names in
its tables, and formulas are typeset as the site is built."""

import html
import pkgutil
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files

from matrix_online import Learner

_README = Path(__file__).parents[2] / "README.md"
_LINK_OUT_OF_THE_SITE = re.compile(r"\[([^\]]*)\]\((?!docs/|https?:|#)[^)]*\)")
_TABLE = re.compile(r"(?:^\|.*\n?)+", re.MULTILINE)
_NAME_IN_A_TABLE = re.compile(r"^\| `(?:mo|matrix_online)\.([\w.]+)`", re.MULTILINE)
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
_FUNCTION = re.compile(r"<m[io]>(ln|exp|cosh|sinh|tanh|max|min)</m[io]>")


def on_files(files: Files, config: Any) -> Files:
    text = _LINK_OUT_OF_THE_SITE.sub(r"\1", _README.read_text(encoding="utf-8"))
    files.append(File.generated(config, "index.md", content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def with_docstrings(table: re.Match[str]) -> str:
        return "\n".join([table[0], *map(_docstring_of, _NAME_IN_A_TABLE.findall(table[0]))])

    return _TABLE.sub(with_docstrings, markdown) if page.file.src_uri == "api.md" else markdown


def _docstring_of(name: str) -> str:
    """The order to mkdocstrings. A learner also shows the methods that its family adds."""
    value = pkgutil.resolve_name(f"matrix_online.{name}")
    is_learner = isinstance(value, type) and issubclass(value, Learner)
    added = sorted(set(dir(value)) - set(dir(Learner))) if is_learner else []
    methods = [member for member in added if member[0] != "_" and callable(getattr(value, member))]
    return f"::: matrix_online.{name}\n    options:\n      inherited_members: {methods}\n"


def on_page_content(content: str, **_: Any) -> str:
    """MathML needs no script, so the pages work without a network."""

    def typeset(formula: re.Match[str]) -> str:
        display = "block" if formula[1] == "div" else "inline"
        mathml = convert(html.unescape(formula[2]), display=display)
        # Left alone, browsers set "ln d" as "lnd", and space "/" as widely as "=".
        mathml = _FUNCTION.sub(r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)
        return mathml.replace("<mo>&#x0002F;</mo>", "<mi>/</mi>")

    return _FORMULA.sub(typeset, content)
