"""The PCA learners on narrow rows, beside scikit-learn's `IncrementalPCA`.

`python -m benchmarks.pca` draws the picture of the guide.
"""

import functools
import importlib.util
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.decomposition import IncrementalPCA

import matrix_online as mo
from benchmarks.registry import suite, table
from benchmarks.report import ROOT
from benchmarks.tables import markdown, times
from benchmarks.timing import Effort, Row, race
from matrix_online.sklearn import OnlinePCA

RANK, SEEN = 8, 1400


@suite
def pca_error(effort: Effort) -> Iterator[Row]:
    """Raw digits, row by row: the mean squared error on the next row and on held-out rows."""
    digits, classes = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    seen, held_out = order[:SEEN], digits[order[SEEN:]]
    by_class = seen[np.argsort(classes[seen], kind="stable")]
    learners = {
        "`StreamingPCA`": mo.StreamingPCA(digits.shape[1], RANK),
        "`SketchedPCA`": mo.SketchedPCA(digits.shape[1], RANK),
    }
    for order_name, rows in {"shuffled": digits[seen], "sorted": digits[by_class]}.items():
        for name, pca in learners.items():
            state, errors = pca.step(pca.init(), rows[:RANK])[0], []
            for row in rows[RANK:, None]:
                errors.append(_error(pca, row, state, whole_stream=False))
                state = pca.step(state, row)[0]
            yield {
                "order": order_name,
                "model": name,
                "next_row": float(np.mean(errors)),
                "held_out": _error(pca, held_out, state, whole_stream=False),
                "whole_stream": _error(pca, held_out, state),
            }
        peer, errors = IncrementalPCA(RANK).partial_fit(rows[:RANK]), []  # it needs RANK rows
        for row in rows[RANK:, None]:
            errors.append(_error(peer, row))
            peer.partial_fit(row)
        yield {
            "order": order_name,
            "model": "`IncrementalPCA`",
            "next_row": float(np.mean(errors)),
            "held_out": _error(peer, held_out),
        }


def _error(model: Any, rows: np.ndarray, *state: Any, **options: bool) -> float:
    restored = model.inverse_transform(*state, model.transform(*state, rows, **options), **options)
    return float(((np.asarray(restored) - rows) ** 2).sum(1).mean())


@suite
def pca_forget(effort: Effort) -> Iterator[Row]:
    """Digits averaged down to 4 x 4, at rank 4: the mean loss of the play on the next row."""
    images, classes = load_digits(return_X_y=True)
    digits = images.reshape(-1, 4, 2, 4, 2).mean((2, 4)).reshape(-1, 16)
    by_class, rng = digits[np.argsort(classes, kind="stable")], np.random.default_rng(0)
    streams = {
        "shuffled": (digits[:0], rng.permutation(digits)),
        "sorted by class": (digits[:0], by_class),
        "500 sorted rows, after 8,000 random ones": (rng.choice(digits, 8000), by_class[:500]),
    }
    for name, (calm, scored) in streams.items():
        errors = []
        for forget in (False, True):
            _, history = mo.run(mo.StreamingPCA(16, 4, forget=forget), np.vstack([calm, scored]))
            errors.append(float(history.loss[len(calm) :].mean()))
        yield {"stream": name, "errors": errors}


@suite
def pca_whitening(effort: Effort) -> Iterator[Row]:
    """Daily log returns of 20 stocks up to the crash of 2020, if skfolio is installed: the
    variances of the whitened coordinates of the last 40 and 100 days."""
    if not importlib.util.find_spec("skfolio"):
        return
    prices = importlib.import_module("skfolio.datasets").load_sp500_dataset()
    returns = 100 * np.diff(np.log(prices[:"2020-04-15"].to_numpy()), axis=0)[-2000:]
    models = {
        "`IncrementalPCA`": IncrementalPCA(3, whiten=True),
        "`OnlinePCA`": OnlinePCA(3, whiten=True),
        "`OnlinePCA(follow=True)`": OnlinePCA(3, whiten=True, follow=True),
    }
    for name, model in models.items():
        for week in returns.reshape(-1, 5, returns.shape[1]):
            model.partial_fit(week)
        variances = [model.transform(returns[-days:]).var(0).tolist() for days in (40, 100)]
        yield {"model": name, "variances": variances}


@suite
def pca_speed(effort: Effort) -> Iterator[Row]:
    """Rows a second on float32 NumPy batches, one call a batch for both."""
    for dim, size in itertools.product((64, 784), (256, 4096)):
        count = 20 if dim == 64 else 2
        rows = (
            np.random.default_rng(0).standard_normal((count, size, dim))
            / np.arange(1, dim + 1) ** 0.5
        )
        batches = rows.astype(np.float32)
        calls = {
            "ours": functools.partial(_fit_ours, mo.StreamingPCA(dim, RANK), batches),
            "peer": functools.partial(_fit_peer, batches),
        }
        timings = race(calls, repeats=3)
        speeds = {name: count * size / timing.seconds for name, timing in timings.items()}
        yield {"dim": dim, "batch": size, "rows_a_second": speeds}


def _fit_ours(pca: mo.StreamingPCA, batches: np.ndarray) -> Any:
    state = pca.init()
    for batch in batches:
        state, _ = pca.step(state, batch)
    return pca.components(state)


def _fit_peer(batches: np.ndarray) -> Any:
    peer = IncrementalPCA(RANK)
    for batch in batches:
        peer.partial_fit(batch)
    return peer.components_


@table
def pca_error_table(rows: list[Row]) -> str:
    columns = ("next_row", "held_out", "whole_stream")
    return markdown(
        ["order", "model", "next row", "held out", "held out, by PCA of all rows"],
        (
            [row["order"], row["model"], *(f"{row[c]:.1f}" if c in row else "" for c in columns)]
            for row in rows
        ),
    )


@table
def pca_forget_table(rows: list[Row]) -> str:
    return markdown(
        ["stream", "`forget=False`", "`forget=True`"],
        ([row["stream"], *(f"{error:.1f}" for error in row["errors"])] for row in rows),
    )


@table
def pca_whitening_table(rows: list[Row]) -> str:
    return markdown(
        ["model", "variances, last 40 days", "last 100 days"],
        (
            [row["model"], *(", ".join(f"{x:.1f}" for x in span) for span in row["variances"])]
            for row in rows
        ),
    )


@table
def pca_speed_table(rows: list[Row]) -> str:
    speeds = [(r["dim"], r["batch"], *r["rows_a_second"].values()) for r in rows]
    return markdown(
        ["d", "batch", "`StreamingPCA`, rows a second", "`IncrementalPCA`", "ratio"],
        ([*line, times(line[2] / line[3])] for line in speeds),
    )


def following_plot() -> Figure:
    """The error on each next ten digits, which are sorted by class."""
    digits, classes = load_digits(return_X_y=True)
    order, figure = np.argsort(classes, kind="stable")[:1790], Figure((7, 3), layout="constrained")
    batches, axes = digits[order].reshape(-1, 10, 64), figure.subplots()
    for follow in False, True:
        model = OnlinePCA(RANK, follow=follow)
        errors = [
            model.partial_fit(batch).reconstruction_error(following).mean()
            for batch, following in itertools.pairwise(batches)
        ]
        axes.plot(10 * np.arange(1, len(batches)), errors, label=f"follow={follow}")
    for change in np.flatnonzero(np.diff(classes[order])):
        axes.axvline(int(change), color="0.85", zorder=0)
    axes.set(xlabel="row (grey lines: a new class)", ylabel="squared error of the next rows")
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


if __name__ == "__main__":
    following_plot().savefig(ROOT / "docs" / "pca.png", dpi=110)
