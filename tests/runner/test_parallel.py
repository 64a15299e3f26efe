"""Blocks of rounds solved at once equal the scan."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._runner import chunks
from matrix_online.density import _sweeps
from tests.support import checking, data
from tests.support.checking import close, same_results, slow
from tests.support.zoo import DENSITY_KINDS

pytestmark = pytest.mark.further("learner", "kind")

DIM = 3
PRIOR = data.density(DIM)
# With these methods a CPU has no lanes, so "parallel" means blocks in JAX.
LEARNERS = [kind(DIM, method="eigh") for kind in DENSITY_KINDS] + [
    slow(mo.IProd(DIM, prior=PRIOR, discount=0.97, loss_range=(-1, 1), method="matmul")),
    mo.Hedge(DIM, prior=PRIOR, learning_rate=0.5, loss_range=(-1, 1), method="matmul"),
    mo.AdaHedge(DIM, discount=0.97, method="eigh"),
    mo.Optimistic(DIM, method="eigh"),
    mo.Tracking(DIM, method="eigh"),
]


def hostile(learner, rounds):
    """Long stretches that reward one direction, then losses aimed at the scan's own plays."""
    directions = np.repeat(data.unit(data.gaussian((4, DIM))), rounds // 8, axis=0)
    losses = list(np.eye(DIM) - directions[:, :, None] * directions[:, None, :])
    run = functools.partial(mo.run, learner, solver="scan")
    state = run(losses)[0]
    for shake in 0.1 * data.gaussian((rounds // 2, DIM), 1):
        top = data.unit(np.linalg.eigh(np.asarray(state.play))[1][:, -1] + shake)
        losses.append(np.outer(top, top))
        state = run(losses[-1:], state=state)[0]
    return np.array(losses)


def agree(learner, losses, atol, **options):
    (state, history), (expected, scanned) = (
        mo.run(learner, losses, solver=solver, on_invalid="skip", **options)
        for solver in ("parallel", "scan")
    )
    same_results(learner, state, expected, atol)
    close(history.loss, scanned.loss, atol)
    close(history.valid, scanned.valid, 0)
    return state


@pytest.fixture
def without_fallback(monkeypatch):
    """Makes the scan after an unsolved block a no-op, so that only the block's answer can pass."""
    blocks = chunks._blocks

    def alone(*args):
        with monkeypatch.context() as patch:
            patch.setattr(
                chunks, "scan_first", lambda _, state, items, count, blank: (state, blank)
            )
            return blocks(*args)

    monkeypatch.setattr(chunks, "_blocks", alone)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_on_hostile_streams_with_invalid_rounds(learner, x64, without_fallback):
    losses = hostile(learner, 1200)
    losses[[0, 5, 6, 1023, 1024, 1199]] = np.nan
    state = agree(learner, losses, 1e-10)
    for rounds in (1, 2, 37):
        agree(learner, losses[1 : 1 + rounds], 1e-10, state=state)
    agree(learner, losses[5:7], 0, state=state)  # no valid round at all


@pytest.mark.parametrize("kind", [DENSITY_KINDS[0], *map(slow, DENSITY_KINDS[1:])])
@pytest.mark.slow
def test_complex_low_rank_losses_in_single_precision(kind, without_fallback):
    x = data.unit(data.gaussian((1500, 9), is_complex=True) * np.linspace(1, 2, 9))
    agree(kind(9, method="eigh"), mo.LowRank(x[:, :, None], -1, 1), 3e-5)


def test_a_block_that_has_not_converged_goes_to_the_scan(monkeypatch):
    monkeypatch.setattr(_sweeps, "_MOST_SWEEPS", 1)
    jax.clear_caches()
    agree(mo.Squint(DIM, method="matmul"), data.losses(300, DIM), 1e-7)  # both scans are in JAX
    jax.clear_caches()


def test_under_jit_and_vmap():
    streams, discounts = data.losses(60, DIM).reshape(2, 30, DIM, DIM), jnp.array([0.9, 1.0])

    def paid(solver):
        run = lambda b, x: mo.run(mo.Squint(DIM, discount=b), x, solver=solver)[1].loss  # noqa: E731
        return jax.jit(jax.vmap(run))(discounts, streams)

    close(paid("parallel"), paid("scan"), 1e-6)


@pytest.mark.parametrize("kind", DENSITY_KINDS)
def test_the_paths_for_accelerators_have_exact_products_and_lower(kind):
    learner = kind(12, method="matmul") if kind in (mo.Squint, mo.IProd, mo.Hedge) else kind(12)
    losses = np.zeros((8, 12, 12), np.float32)

    def run(losses):
        return mo.run(learner, losses, solver="parallel")[1].loss

    checking.assert_exact_products(run, losses)
    checking.assert_lowers_for_accelerators(run, losses)


@pytest.mark.parametrize("dim", [32, 128])
def test_a_vmap_of_low_rank_streams_does_not_expand_them_all(dim):
    run = jax.vmap(lambda x: mo.run(mo.AdaHedge(dim), mo.LowRank(x))[1].loss)
    factors = jax.ShapeDtypeStruct((1000, 300, dim, 1), "float32")
    scratch = jax.jit(run).lower(factors).compile().memory_analysis().temp_size_in_bytes
    assert scratch < 1000 * 300 * dim * dim * 4 / 8
