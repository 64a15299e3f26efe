import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._backend import kernel
from matrix_online._cli.main import main
from tests.support import data
from tests.support.checking import close
from tests.support.data import WORKED


@pytest.fixture
def saved(tmp_path):
    def save(array, name="losses.npy"):
        np.save(tmp_path / name, array)
        return str(tmp_path / name)

    return save


@pytest.fixture
def report(capsys):
    def run(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_every_learner_on_a_file(saved, report):
    result = report(saved(WORKED))
    assert (result["rounds"], result["dim"]) == (3, 2)
    assert list(result["learners"]) == ["squint", "iprod", "sharedsquint", "hedge", "adahedge"]
    squint = result["learners"]["squint"]
    close([squint["regret"], squint["bound"]], [0.373257, 2.193829])
    close(squint["loss"] - squint["regret"], np.linalg.eigvalsh(WORKED.sum(0))[0])
    assert squint["rounds_per_second"] > 0


def test_rows_of_any_length_are_played_as_projections(saved, report):
    rows = data.gaussian((20, 2), is_complex=True)
    x = data.unit(rows)
    dense = np.eye(2) - x[:, :, None] * x[:, None, :].conj()
    first, second = (report(saved(a), "--learner", "Hedge") for a in (1e200 * rows, dense))
    close(first["learners"]["hedge"]["regret"], second["learners"]["hedge"]["regret"])


def test_a_range_and_skipping(saved, report):
    losses = np.concatenate([10 * WORKED - np.eye(2), [np.full((2, 2), np.nan)]])
    flags = ["--learner", "hedge", "--learner", "adahedge", "--loss-range", "-1", "9"]
    learners = report(saved(losses), *flags, "--skip-invalid")["learners"]
    close([x["regret"] for x in learners.values()], [5.16323, 5.42216], 1e-4)
    assert [x["skipped"] for x in learners.values()] == [1, 1]


def test_a_range_in_scientific_notation(saved, report):
    path, flags = saved(1e-3 * WORKED), ["--learner", "hedge", "--loss-range"]
    first, second = report(path, *flags, "-1e-3", "1e-3"), report(*flags, "-0.001", ".001", path)
    assert first["learners"]["hedge"]["regret"] == second["learners"]["hedge"]["regret"] > 0


def test_the_learners_outside_the_default_set(saved, report):
    learners = report(saved(WORKED), "--learner", "tracking", "--learner", "optimistic")["learners"]
    close([learners["optimistic"]["regret"], learners["optimistic"]["bound"]], [0.635006, 1.663771])
    assert 0 < learners["tracking"]["regret"] < learners["tracking"]["bound"]


def test_the_version_and_the_table_say_which_kernel_is_in_use(saved, capsys):
    assert main(["--version"]) == main([saved(WORKED), "--learner", "squint"]) == 0
    version, title = capsys.readouterr().out.splitlines()[:2]
    assert version == f"matrix_online {mo.__version__}, kernel: {kernel.describe()}"
    in_use = "kernel: native" in version and jax.default_backend() == "cpu"
    assert title.endswith("in the native kernel: Squint") == in_use


def test_a_dataset(report):
    result = report("--dataset", "wine", "--learner", "adahedge")
    assert (result["rounds"], result["dim"]) == (178, 13)
    assert 0 < result["learners"]["adahedge"]["regret"] < result["learners"]["adahedge"]["bound"]


def test_the_table_says_when_the_stream_is_synthetic():
    command = [sys.executable, "-m", "matrix_online", "--learner", "hedge"]
    title, header, row = subprocess.check_output(command, text=True).splitlines()
    assert "synthetic" in title
    assert header.split() == ["learner", "total", "loss", "regret", "bound", "rounds/s"]
    assert row.startswith("Hedge")


def test_a_plot_of_a_file_with_dollars_in_its_name(saved, report, tmp_path):
    report(saved(WORKED, r"$\cost$.npy"), "--learner", "hedge", "--plot", str(tmp_path / "a.png"))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (2 * WORKED, [], "round 0 (from 0)"),
        (2 * WORKED, [], "--loss-range"),
        (np.triu(WORKED), [], "not Hermitian"),
        (np.array([[1, 0], [0, 0]]), [], "row is zero"),
        (np.ones(5), [], "has shape (5,)"),
        (np.ones((5, 2, 3)), [], "has shape (5, 2, 3)"),
        (np.ones((2, 4097), bool), [], "4096"),
        (np.ones((0, 3)), [], "no rounds"),
        (np.array([["a", "b"]]), [], "not numbers"),
        (np.array([[{}, {}]]), [], "numpy.save"),
        (b"1,2\n3,4\n", [], "numpy.save"),
        (b"", [], "numpy.save"),
        (None, [], "No such file"),
        (WORKED, ["--loss-range", "1", "0"], "low < high"),
        (WORKED, ["--loss-range", "0", "1e300"], "too wide"),
        (WORKED, ["--loss-range", "-inf", "0"], "must be finite"),
        (WORKED, ["--loss-range", "0", "--json"], "expected 2 arguments"),
        (WORKED, ["--learner", "adam"], "invalid choice"),
        (WORKED, ["--dataset", "wine"], "not allowed with"),
        (WORKED, ["--plot", "no/such/folder.png"], "does not exist"),
    ],
)
def test_bad_input_exits_2_with_one_line(content, flags, cause, tmp_path, capsys):
    path = tmp_path / "input.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    assert main([str(path), "--learner", "hedge", *flags]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("\n") == 1
    assert cause in err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert main(["--dataset", "digits"]) == 2
    assert "[examples]" in capsys.readouterr().err
