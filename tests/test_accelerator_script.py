"""`make accelerator`, with a second CPU device in the accelerator's place. No time is asserted."""

import json

import jax
import pytest

import matrix_online as mo
from benchmarks import results_file
from benchmarks.accelerator import agreement, crossovers
from benchmarks.accelerator.__main__ import main
from matrix_online._backend import kernel, tuning
from matrix_online._core.learner import fast_paths
from tests.support.zoo import CASES

pytestmark = pytest.mark.lenient


@pytest.mark.slow
def test_a_rehearsal_checks_measures_saves_and_prints_the_row(tmp_path, capsys):
    assert main(["--rehearse", str(tmp_path)]) == 0
    assert "eigh=" in capsys.readouterr().out
    results = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*/*.json")}
    assert [row["agrees"] for row in results["agreement"]["rows"]] == [True, True]
    adahedge, hedge = (set(row["us"]) for row in results["crossovers"]["rows"])
    scans = {"step", "eigh step", "matmul step", "plain scan"}
    assert adahedge == hedge == {"cpu", "auto", "parallel"} | scans


def test_an_error_costs_one_case_and_is_reported(tmp_path, capsys, monkeypatch):
    def compare(learner, cpu, device):
        if isinstance(learner, mo.Squint):
            raise MemoryError("no room")
        return {"agrees": True}

    monkeypatch.setattr(agreement, "compare", compare)
    assert main(["--rehearse", str(tmp_path), "--only", "checks", "Squint", "Hedge"]) == 1
    assert "Squint" in capsys.readouterr().err
    (path,) = tmp_path.glob("*/*.json")
    saved = json.loads(path.read_text())
    assert saved["setting"]["kernel"] == kernel.describe()
    assert saved["rows"] == [
        {"learner": "Squint", "dim": 16, "error": "MemoryError: no room"},
        {"learner": "Hedge", "dim": 16, "agrees": True},
    ]


def test_a_run_of_named_learners_keeps_the_other_rows(tmp_path, monkeypatch):
    for name, agrees in [("Squint", False), ("Hedge", True), ("Squint", True)]:
        monkeypatch.setattr(agreement, "compare", lambda *_, agrees=agrees: {"agrees": agrees})
        assert main(["--rehearse", str(tmp_path), "--only", "checks", name]) == (not agrees)
    rows = json.loads(next(tmp_path.glob("*/*.json")).read_text())["rows"]
    assert [(row["learner"], row["agrees"]) for row in rows] == [("Squint", True), ("Hedge", True)]


def test_it_covers_every_learner():
    covered = {type(learner) for learner in agreement.learners().values()}
    assert covered == {type(case.learner) for case in CASES.values()}


def test_it_times_every_learner_that_solves_blocks_in_one_pass():
    offers = [(type(x), fast_paths(x).block) for x in agreement.learners().values()]
    one_pass = {kind for kind, block in offers if block and block.kind == "one pass"}
    assert mo.Tracking in one_pass
    assert one_pass <= {type(case.learner) for case in crossovers.CASES}


def test_a_device_that_is_off_by_as_much_as_tf32_is_caught(monkeypatch):
    real, (cpu, other) = agreement._play_on, jax.devices("cpu")[:2]

    def play_on(device, learner, solver):
        results = real(cpu, learner, "scan")
        return agreement.Results(results.paid, results.play * (1.001 if device == other else 1))

    monkeypatch.setattr(agreement, "_play_on", play_on)
    assert not agreement.compare(mo.AdaHedge(16), cpu, other)["agrees"]


def test_the_row_stops_at_the_first_size_that_loses():
    def row(learner, dim, *times):
        names = ("eigh step", "matmul step", "parallel")
        return {"learner": learner, "dim": dim, "us": dict(zip(names, times, strict=False))}

    rows = [
        row("Squint", 4, 9, 20, 1),
        row("Squint, complex64", 64, 9, 5, 7),
        row("Squint", 256, 9, 10, 2),
        row("Hedge", 16, 9, 10, 1),
        row("Hedge", 64, 9, 10, 1),
        {"learner": "SharedSquint", "dim": 32, "us": {"step": 9, "parallel": 2}},
        {"learner": "SharedSquint", "dim": 64, "us": {"step": 9, "parallel": 10}},
    ]
    assert crossovers.tuning_row(rows) == "eigh=16, sweeps=4, one_pass=32"


def test_the_table_holds_what_the_saved_timings_show():
    rows = results_file.load()["nvidia-h100-80gb-hbm3"]["crossovers"]["rows"]
    sizes = {name: x["float32"] for name, x in tuning.TABLE["cuda"]._asdict().items() if x}
    assert crossovers.tuning_row(rows) == ", ".join(f"{x}={size}" for x, size in sizes.items())


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is an accelerator")
def test_with_no_accelerator_it_says_so(capsys):
    with pytest.raises(SystemExit):
        main([])
    assert "JAX sees no accelerator" in capsys.readouterr().err
