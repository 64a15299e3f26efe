"""Times `mo.run` of this checkout against an earlier commit. It prints, and saves nothing.

python -m benchmarks.against COMMIT
"""

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import matrix_online as mo
from benchmarks import streams
from benchmarks.timing import race

ROOT = Path(__file__).parent.parent
CASES = [
    *itertools.product(["float32"], ("AdaHedge", "Squint", "IProd"), (4, 16, 64)),
    *itertools.product(("float64", "complex64"), ("AdaHedge", "Squint"), [16]),
    *itertools.product(["float32"], ("rotations.AdaHedge", "rotations.Tracking"), [3]),
]


def microseconds_a_round(dtype: str, name: str, dim: int) -> float:
    family, _, kind = name.rpartition(".")
    learner = getattr(mo.rotations if family else mo, kind)(dim)
    losses: Any
    with jax.enable_x64(dtype == "float64"):
        if family:
            rounds, losses = (
                streams.PAIRS_TO_TIME,
                streams.pairs(streams.PAIRS_TO_TIME, motion=False),
            )
            state = mo.run(learner, losses)[0]
        else:
            rounds, state = streams.rounds_to_time(learner), streams.warm_state(learner, dtype)
            losses = jnp.asarray(streams.dense_losses(rounds, dim, 0, dtype))
        timing = race({"run": functools.partial(mo.run, learner, losses, state=state)}, 3)["run"]
    return timing.seconds / rounds * 1e6


def _times() -> list[float]:
    return list(itertools.starmap(microseconds_a_round, CASES))


def _compare(commit: str) -> None:
    now = _times()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        # That commit's package, with its own kernel if it has one, comes first on the path.
        built = Path(folder, "built")
        install = ["pip", "install", "-q", "--no-deps", "--target", str(built), folder]
        subprocess.run([sys.executable, "-m", *install], check=True)
        # -S keeps out the import hook of an editable install, which would win over the path.
        python = [sys.executable, "-S", "-P", "-m", "benchmarks.against"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(built), *sys.path])}
        before = json.loads(subprocess.check_output(python, env=environment))
    for case, old, new in zip(CASES, before, now, strict=True):
        print(*case, f"{old:.2f} -> {new:.2f} µs a round, {old / new:.1f}x")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        _compare(sys.argv[1])
    else:
        print(json.dumps(_times()))
