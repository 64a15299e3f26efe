"""The manual's code runs, its links lead somewhere, and its figures are the saved results."""

import re

import nbclient
import nbformat
import pytest

from benchmarks import report
from tests.support import examples

NOTEBOOKS = sorted((report.ROOT / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read(path):
    return path.read_text(encoding="utf-8")


def each(pages):
    names = [page.relative_to(report.ROOT).as_posix() for page in pages]
    return pytest.mark.parametrize("page", pages, ids=names)


@pytest.mark.lenient
@pytest.mark.further("page")
@each([page for page in report.pages() if examples.find(read(page))])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recordings").symlink_to(report.ROOT / "recordings")
    examples.run(read(page))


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
