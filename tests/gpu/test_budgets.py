"""What each default program costs on an H100, read from the compiled code. Nothing is run.

A budget is about a tenth above the cost when it was set. Lower it when a program gets cheaper.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from benchmarks.accelerator import agreement
from matrix_online._runner.chunks import play_chunk
from matrix_online._runner.plan import Job, choose
from matrix_online._runner.sources import Given
from tests.support import h100

pytestmark = [pytest.mark.gpu_compile, pytest.mark.lenient]
LEARNERS = agreement.learners()
ROUNDS = 4096
MOST_LINES_OF_CODE = 43_000  # of any program, since the time to compile grows with it


class Budget(NamedTuple):
    launches: int
    waits: int
    mebibytes: int


# First, a full chunk of a long `mo.run`, in which a loop of unknown length counts once. Second, the
# launches and waits of one round of `lax.scan(learner.step, ...)`, and the memory of 100.
# SketchedPCA waits to learn whether its buffer is full, and then whether a fold needs another pass.
BUDGETS = {
    "Squint": (Budget(240, 3, 330), Budget(49, 0, 1)),
    "IProd": (Budget(305, 3, 330), Budget(65, 0, 1)),
    "Hedge": (Budget(180, 2, 40), Budget(50, 0, 1)),
    "AdaHedge": (Budget(50_000, 1, 45), Budget(38, 0, 1)),
    "SharedSquint": (Budget(110_000, 1, 49), Budget(61, 0, 1)),
    "Optimistic": (Budget(82_000, 1, 76), Budget(59, 0, 1)),
    "Tracking": (Budget(145_000, 1, 340), Budget(62, 0, 1)),
    "LogBarrier": (Budget(520_000, 0, 9), Budget(132, 0, 1)),
    "DampedSquint": (Budget(120_000, 0, 14), Budget(50, 0, 1)),
    "PlainProduct": (Budget(68_000, 0, 14), Budget(38, 0, 1)),
    "Sandwich": (Budget(100_000, 0, 14), Budget(50, 0, 1)),
    "Squint, complex": (Budget(240, 3, 440), Budget(62, 0, 36)),
    "AdaHedge, discount": (Budget(50_000, 1, 45), Budget(38, 0, 1)),
    "AdaHedge, d = 33": (Budget(50_000, 1, 190), Budget(166, 0, 2)),
    "Custom": (Budget(190_000, 0, 9), Budget(54, 0, 1)),
    "SketchedAdaHedge": (Budget(1250, 0, 3), Budget(59, 0, 57)),
    "StreamingPCA": (Budget(320_000, 0, 5), Budget(79, 0, 1)),
    "SketchedPCA": (Budget(520_000, 2 * ROUNDS, 10), Budget(130, 2, 1)),
    "rotations.AdaHedge": (Budget(50_000, 1, 2), Budget(58, 0, 1)),
    "rotations.Tracking": (Budget(130_000, 1, 10), Budget(80, 0, 1)),
    "rotations.Squint": (Budget(250_000, 0, 1), Budget(60, 0, 1)),
    "rotations.IProd": (Budget(250_000, 0, 1), Budget(60, 0, 1)),
    "rotations.WaterFilling": (Budget(230_000, 0, 1), Budget(57, 0, 1)),
    "rotations.GradientDescent": (Budget(28_000, 0, 1), Budget(9, 0, 1)),
    "rotations.AdaHedge, moving": (Budget(55_000, 1, 3), Budget(62, 0, 1)),
    "rotations.AdaHedge, n = 8": (Budget(110_000, 0, 1), Budget(37, 0, 1)),
    "rotations.Minimax": (Budget(37_000, 0, 1), Budget(21, 0, 1)),
    "rotations.Quartic": (Budget(37_000, 0, 1), Budget(13, 0, 1)),
    "rotations.LieGradient": (Budget(37_000, 0, 1), Budget(12, 0, 1)),
    "rotations.Custom": (Budget(37_000, 0, 1), Budget(11, 0, 1)),
}


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    monkeypatch.setattr("matrix_online._backend.tuning.default_platform", lambda: "cuda")


def hold(cost, budget):
    assert not cost.uses_tf32
    assert cost.lines_of_code <= MOST_LINES_OF_CODE
    assert all(spent <= allowed for spent, allowed in zip(cost, budget, strict=False)), cost


def full_chunk(learner, solver="auto"):
    """The program that `mo.run` compiles for a long sequence, and its arguments."""
    losses = learner._losses.read("losses", agreement.stream_for(learner, ROUNDS), ("T",))
    source, state = Given.start(learner, None, losses)
    job = Job(learner, source, None, solver)
    plan = choose(job, state, losses)
    chunk = source.stage(learner, jax.tree.map(lambda x: x[: plan.chunk], losses), state.play.dtype)
    return lambda chunk, state: play_chunk(plan, job, state, chunk, None), chunk.losses, state


def test_every_learner_has_a_budget():
    assert set(BUDGETS) == set(LEARNERS)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_chunk_of_run(name):
    hold(h100.cost(*full_chunk(LEARNERS[name])), BUDGETS[name][0])


@pytest.mark.parametrize("name", LEARNERS)
def test_a_scan_of_step(name):
    learner, rounds = LEARNERS[name], 100
    scan = lambda state, losses: jax.lax.scan(learner.step, state, losses)  # noqa: E731
    cost = h100.cost(scan, jax.eval_shape(learner.init), agreement.stream_for(learner, rounds))
    launches, waits, mebibytes = BUDGETS[name][1]
    hold(cost, Budget(rounds * launches, rounds * waits, mebibytes))


def test_a_full_chunk_of_large_matrices_never_waits():
    hold(h100.cost(*full_chunk(mo.Squint(128), "scan")), Budget(92_000, waits=0, mebibytes=220))


@pytest.mark.parametrize(
    ("streams", "budget"), [(32, Budget(5_800, 100, 580)), (1024, Budget(110_000, 0, 4_800))]
)
def test_a_wide_vmap_fits(streams, budget):
    """The input alone is 4 MiB a stream."""
    losses = jax.ShapeDtypeStruct((streams, ROUNDS, 16, 16), np.float32)
    cost = h100.cost(jax.vmap(lambda losses: mo.run(mo.Squint(16), losses)), losses)
    hold(cost, budget)


def log_likelihood(W, x):
    return -jnp.log((x.T @ W @ x).trace())


def start_uniform(dtype):
    return jnp.zeros((32, 32), dtype), jnp.eye(32, dtype=dtype) / 32


def step_with_a_product(total, loss):
    return total - loss @ loss, mo.gibbs(total)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: mo.run(mo.AdaHedge(32), x, loss_fn=log_likelihood),
        lambda x: mo.minimize(lambda W: log_likelihood(W, x[0]), 32),
        lambda x: mo.run(mo.Custom(32, start_uniform, step_with_a_product), x),
    ],
    ids=["loss_fn", "minimize", "Custom"],
)
def test_a_users_own_products_are_not_in_tf32(program):
    assert not h100.cost(program, np.ones((2, 32, 32), np.float32)).uses_tf32


def test_the_count_sees_tf32_and_waits():
    matrix, count = np.ones((256, 256), np.float32), np.int32(3)

    def squarings(a, count):
        return jax.lax.fori_loop(0, count, lambda _, a: a @ a, a)

    cost = h100.cost(squarings, matrix, count)
    assert cost.uses_tf32
    assert cost.waits == 1
    unrolled = h100.cost(lambda a: squarings(a, 50), matrix)
    assert unrolled.waits == 0
    assert unrolled.launches >= 50


@pytest.mark.parametrize(
    ("decompose", "dim", "looped"),
    [(jnp.linalg.svd, 32, False), (jnp.linalg.svd, 33, True), (jnp.linalg.qr, 8, True)],
)
def test_the_count_sees_a_stack_that_is_solved_in_a_loop(decompose, dim, looped):
    cost = h100.cost(decompose, np.ones((10, 10, dim, dim), np.float32))
    assert (cost.launches >= 100) == looped


def test_the_count_sees_that_a_single_eigh_waits():
    stack = np.ones((2, 8, 8), np.float32)
    assert [h100.cost(jnp.linalg.eigh, x).waits for x in (stack, stack[:1], stack[0])] == [0, 1, 1]
