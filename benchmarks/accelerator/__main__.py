"""Checks each learner on the accelerator against the CPU, times both, and prints a tuning row.

It needs only the library's own dependencies, and no network.
"""

import argparse
import functools
import json
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks import results_file
from benchmarks.accelerator import agreement, crossovers
from benchmarks.timing import Row
from matrix_online._backend import kernel

_CHECKS_AT_ONCE = 4  # a check is mostly compiling, which takes one core


class Task(NamedTuple):
    """What makes one row of the results."""

    learner: str
    dim: int
    measure: Callable[[], Row]


def main(argv: Sequence[str] | None = None) -> int:
    options = _read_options(argv)
    cpu, device = jax.devices("cpu")[0], jax.devices()[-1 if options.rehearse else 0]
    folder = options.rehearse or results_file.FOLDER
    print(f"{device.device_kind}, against a CPU with the kernel: {kernel.describe()}")

    def is_wanted(name: str) -> bool:
        return not options.learners or name in options.learners

    rows = []
    if options.only != "timings":
        names = options.learners or (agreement.REHEARSAL if options.rehearse else [])
        checks = [
            Task(name, learner.dim, functools.partial(agreement.compare, learner, cpu, device))
            for name, learner in agreement.learners().items()
            if not names or name in names
        ]
        rows += _collect("agreement", checks, _CHECKS_AT_ONCE, device, folder)
    if options.only != "checks":
        timings = [
            Task(x.name, x.learner.dim, functools.partial(crossovers.measure, x, cpu, device))
            for x in (crossovers.REHEARSAL if options.rehearse else crossovers.CASES)
            if is_wanted(x.name)
        ]
        rows += _collect("crossovers", timings, 1, device, folder)
        timed = [x for x in results_file.saved_rows(device, "crossovers", folder) if "us" in x]
        print(f"\nFor TABLE in matrix_online/_backend/tuning.py: {crossovers.tuning_row(timed)}")
        print("Then run `python -m benchmarks --report`, and commit the results and the docs.")

    failed = [row for row in rows if "error" in row or not row.get("agrees", True)]
    for row in failed:
        cause = row.get("error", "it differs from the CPU")
        print(f"FAILED: {row['learner']} at d = {row['dim']}: {cause}", file=sys.stderr)
    return 1 if failed else 0


def _read_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("learners", nargs="*", metavar="LEARNER", help="all, if none is named")
    parser.add_argument("--only", choices=["checks", "timings"], help="leave the other part out")
    parser.add_argument(
        "--rehearse",
        type=Path,
        metavar="FOLDER",
        help="a small run that needs no accelerator, with its results in FOLDER",
    )
    options = parser.parse_args(argv)
    known = list(agreement.learners())
    if unknown := set(options.learners) - set(known):
        parser.error(f"unknown learner {sorted(unknown)}; choose from {known}")
    if not options.rehearse and jax.default_backend() == "cpu":
        parser.error('JAX sees no accelerator. For an NVIDIA GPU: pip install ".[cuda]"')
    return options


def _collect(suite: str, tasks: list[Task], at_once: int, device: Any, folder: Path) -> list[Row]:
    """Saves after each row, so a run that is cut short keeps what it has. Other rows stay."""
    saved = {(x["learner"], x["dim"]): x for x in results_file.saved_rows(device, suite, folder)}
    rows = []
    with ThreadPoolExecutor(at_once) as pool:
        for row in pool.map(_attempt, tasks):
            rows.append(row)
            saved[row["learner"], row["dim"]] = row
            results_file.save(device, suite, list(saved.values()), folder)
            print(suite, json.dumps(results_file.rounded(row)), flush=True)
    return rows


def _attempt(task: Task) -> Row:
    """An error costs this row alone."""
    try:
        found = task.measure()
    except Exception as error:
        traceback.print_exc()
        found = {"error": f"{type(error).__name__}: {error}"}
    return {"learner": task.learner, "dim": task.dim, **found}


if __name__ == "__main__":
    sys.exit(main())
