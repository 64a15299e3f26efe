"""The manual's code runs, its links lead somewhere, and its figures are the saved results."""

import re

import nbclient
import nbformat
import pytest

from benchmarks import report
from tests.support.checking import import_nnx

NOTEBOOKS = sorted((report.ROOT / "notebooks").glob("*.ipynb"))
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read(path):
    return path.read_text(encoding="utf-8")


def each(pages):
    names = [page.relative_to(report.ROOT).as_posix() for page in pages]
    return pytest.mark.parametrize("page", pages, ids=names)


@pytest.mark.lenient
@each([page for page in report.pages() if EXAMPLE.search(read(page))])
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    # The example for NNX goes last, since it may skip the rest.
    for code, output in sorted(EXAMPLE.findall(read(page)), key=lambda found: "nnx" in found[0]):
        if "nnx" in code:
            import_nnx()
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        assert not output or printed == output


@each(sorted({*report.pages(), *report.ROOT.glob("*.md"), *report.ROOT.glob("[a-z]*/README.md")}))
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", read(page)):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(page.parent / target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@each(report.pages())
def test_the_tables_are_the_saved_results(page):
    assert read(page) == report.with_results(read(page)), "run python -m benchmarks --report"


@every_notebook
def test_a_notebook_is_saved_with_its_plots(path):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if re.search(r"^plt.show\(\)", cell.source, re.MULTILINE):
            assert any("image/png" in output.get("data", {}) for output in cell.outputs)


@pytest.mark.notebooks
@every_notebook
def test_a_notebook_runs(path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    monkeypatch.setenv("QUICK_NOTEBOOKS", "1")
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
