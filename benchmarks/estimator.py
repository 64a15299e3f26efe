"""`OnlinePCA` beside scikit-learn's `IncrementalPCA`, each job in a fresh process. Linux only."""

import multiprocessing
import sys
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.estimator_job import measure
from benchmarks.registry import suite, table
from benchmarks.tables import markdown, times
from benchmarks.timing import Effort, Row


class Job(NamedTuple):
    job: str
    dim: int
    rank: int
    rows: int
    batch: int | None = None  # None is the default of `fit`


_ROWS = {100: 20_000, 300: 10_000, 784: 6000, 4096: 2000}
_JOBS = [
    Job("grid search", 64, 4, 1797),
    *(Job("fit", dim, rank, rows) for dim, rows in _ROWS.items() for rank in (8, 32)),
    *(Job("fit", dim, rank, _ROWS[dim], 256) for dim in (784, 4096) for rank in (8, 32)),
    Job("partial_fit", 20, 4, 3000, 1),
    *(Job("read each batch", dim, rank, 2048, 32) for dim in (784, 4096) for rank in (8, 32)),
    Job("sparse", 10_000, 20, 4000, 256),
]


def _cost(job: Job, ours: bool) -> Row:
    """The process is forked from one that has done the imports and nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([measure.__module__])
    with context.Pool(1) as pool:
        return pool.apply(measure, (ours, *job))


@suite
def pca_estimator(effort: Effort) -> Iterator[Row]:
    """The time, the rise in peak memory and the squared error of each, on float64 rows."""
    for job in _JOBS if sys.platform == "linux" else ():
        yield job._asdict() | {"ours": _cost(job, True), "peer": _cost(job, False)}


@suite
def pca_estimator_growth(effort: Effort) -> Iterator[Row]:
    """`OnlinePCA` alone, on some rows and on ten times as many."""
    jobs = (
        Job("fit", 300, 8, 10_000),
        Job("fit", 4096, 8, 1000, 256),
        Job("partial_fit", 20, 4, 3000, 1),
    )
    for job in jobs if sys.platform == "linux" else ():
        costs = [_cost(job._replace(rows=factor * job.rows), True) for factor in (1, 10)]
        yield job._asdict() | {"costs": costs}


def _description(row: Row) -> list[str]:
    rank = "4 to 32" if row["job"] == "grid search" else str(row["rank"])
    return [row["job"], f"{row['rows']:,} x {row['dim']:,}", rank, str(row["batch"] or "default")]


@table
def pca_estimator_table(rows: list[Row]) -> str:
    def line(row: Row) -> list[str]:
        ours, peer = row["ours"], row["peer"]
        return [
            *_description(row),
            f"{peer['seconds']:.2f} s",
            times(peer["seconds"] / ours["seconds"]),
            f"{ours['error'] / peer['error']:.4f}",
            f"{ours['bytes'] / 1e6:.0f}, {peer['bytes'] / 1e6:.0f}",
        ]

    results = ["peer's time", "speed-up", "error over peer's", "MB: ours, peer's"]
    return markdown(["job", "rows x d", "rank", "batch", *results], map(line, rows))


@table
def pca_estimator_growth_table(rows: list[Row]) -> str:
    def line(row: Row) -> list[str]:
        seconds = ", ".join(f"{cost['seconds']:.2f}" for cost in row["costs"])
        megabytes = ", ".join(f"{cost['bytes'] / 1e6:.0f}" for cost in row["costs"])
        return [*_description(row), seconds, megabytes]

    results = ["seconds: these rows, ten times as many", "MB"]
    return markdown(["job", "rows x d", "rank", "batch", *results], map(line, rows))
