"""Checks each learner on the accelerator against the CPU, times both, and prints a tuning row.

It needs only the library's own dependencies, and no network.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from benchmarks import results_file
from benchmarks.accelerator import agreement, crossovers
from benchmarks.timing import Row

# No case starts after so many seconds, which leaves the last one time to end within nine minutes.
_CHECK_UNTIL = 240
_MEASURE_UNTIL = 450


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument(
        "--rehearse",
        type=Path,
        metavar="FOLDER",
        help="a small run that needs no accelerator, with its results in FOLDER",
    )
    rehearsal = parser.parse_args(argv).rehearse
    start, cpu, device = time.monotonic(), jax.devices("cpu")[0], jax.devices()[-1]
    if rehearsal:
        rehearsal.mkdir(parents=True, exist_ok=True)
    elif device.platform == "cpu":
        parser.error('JAX sees no accelerator. For an NVIDIA GPU: pip install ".[cuda]"')
    else:
        device = jax.devices()[0]

    def collect(suite: str, cases: Iterator[Row], until: float) -> list[Row]:
        """Saves after each row, so a run that is cut short keeps what it has."""
        rows = []
        for row in cases:
            rows.append(row)
            print(suite, json.dumps(results_file.rounded(row)), flush=True)
            results_file.save(device, suite, rows, rehearsal or results_file.FOLDER)
            if time.monotonic() - start > until:
                print(f"{suite}: out of time; any later cases are left out.")
                break
        return rows

    learners = agreement.learners()
    names = ["AdaHedge", "rotations.AdaHedge"] if rehearsal else list(learners)
    checks = (agreement.compare(name, learners[name], cpu, device) for name in names)
    checked = collect("agreement", checks, _CHECK_UNTIL)
    cases = crossovers.REHEARSAL if rehearsal else crossovers.CASES
    times = (crossovers.measure(case, cpu, device) for case in cases)
    timed = collect("crossovers", times, _MEASURE_UNTIL)

    print(f"\nFor TABLE in matrix_online/_backend/tuning.py, from {device.device_kind}:")
    print(f"    {crossovers.tuning_row(timed)},")
    print("Then run `python -m benchmarks --report`, and commit benchmarks/results and the docs.")
    unconfirmed = sorted(set(names) - {row["learner"] for row in checked if row["agrees"]})
    if unconfirmed:
        print("NOT shown to agree with the CPU:", ", ".join(unconfirmed), file=sys.stderr)
    return 1 if unconfirmed else 0


if __name__ == "__main__":
    sys.exit(main())
