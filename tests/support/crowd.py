"""Many computations at once on two cores. It is a script, since a deadlock cannot be stopped."""

import faulthandler
import os
import threading
from concurrent.futures import ThreadPoolExecutor

if __name__ == "__main__" and hasattr(os, "sched_setaffinity"):  # before XLA sizes its thread pool
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))  # threads interrupt, as for users

import jax
import numpy as np

import matrix_online as mo
from tests.support import data
from tests.support.checking import same_trees
from tests.support.zoo import CASES

THREADS = 6  # more than the pool has
PATIENCE = 240  # seconds for one learner, with its compilation


def announce(name):
    """A hang ends the process with the stack of every thread, after the name of its learner."""
    print(name, flush=True)
    faulthandler.dump_traceback_later(PATIENCE, exit=True)


def in_threads(name, learner, stream):
    announce(name)
    expected, barrier = mo.run(learner, stream), threading.Barrier(THREADS)

    def run(_):
        barrier.wait()
        return mo.run(learner, stream)

    with ThreadPoolExecutor(THREADS) as pool:
        for result in pool.map(run, range(THREADS)):
            same_trees(result, expected)


def in_one_jit(learners, batches):
    """XLA runs the independent parts of one program at the same time."""
    announce("one jit")

    @jax.jit
    def plays(batches):
        return [
            jax.vmap(learner.step, (None, 0))(learner.init(), batch)[1]
            for learner, batch in zip(learners, batches, strict=True)
        ]

    for _ in range(5):
        assert all(np.isfinite(play).all() for play in plays(batches))


if __name__ == "__main__":
    # Large enough that a batch of decompositions would be spread over the thread pool.
    in_threads("AdaHedge-8", mo.AdaHedge(8, method="eigh"), data.losses(2000, 8))
    in_threads("Squint-32", mo.Squint(32, method="eigh"), data.losses(20, 32))
    in_threads("rotations.Squint-32", mo.rotations.Squint(32), data.pairs(20, 32))
    in_one_jit(
        [*4 * [mo.AdaHedge(64)], mo.rotations.AdaHedge(32), mo.StreamingPCA(32, 2)],
        [
            *(data.losses(16, 64, s) for s in range(4)),
            data.pairs(16, 32),
            data.gaussian((16, 4, 32)),
        ],
    )
    for name, case in CASES.items():
        in_threads(name, case.learner, case.stream(200))
    announce("done")
