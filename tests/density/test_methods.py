"""The products equal the eigendecomposition, and each method is what it says."""

import dataclasses
import re

import jax
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._backend import kernel
from tests.support import checking, data, hard_streams, reference
from tests.support.checking import close, same_results, slow

pytestmark = pytest.mark.further("kind", "dim")

SELF_TUNING = [mo.AdaHedge, mo.Optimistic, mo.Tracking]


@pytest.mark.parametrize("kind", [mo.Squint, mo.IProd, mo.Hedge])
@pytest.mark.parametrize("dim", [2, 33, slow(64)])
def test_matmul_equals_eigh_at_the_start_and_deep_in_a_run(kind, dim):
    fast, plain = kind(dim, method="matmul"), kind(dim, method="eigh")
    pool = data.losses(50, dim).astype(np.float32)
    state = fast.init()
    for passes in (0, 200):
        state, _ = mo.run(kind(dim), iter(passes * [pool]), state=state)
        (ours, paid), (theirs, expected) = (mo.run(x, pool, state=state) for x in (fast, plain))
        same_results(fast, ours, theirs)
        close(paid.loss, expected.loss, 1e-6)


@pytest.mark.parametrize("stream", hard_streams.NAMES)
@pytest.mark.parametrize("method", ["eigh", "matmul"])
@pytest.mark.parametrize("dim", [3, slow(17), slow(64)])
@pytest.mark.parametrize("kind", SELF_TUNING)
def test_a_rounds_loss_in_single_precision(kind, dim, method, stream):
    hard_streams.check_rounds(kind, dim, method, stream)


@pytest.mark.parametrize("kind", SELF_TUNING)
@pytest.mark.slow
def test_products_with_a_prior_equal_numpys_rounds(kind, x64):
    learner = kind(3, prior=data.density(3, 1, True), method="matmul")
    losses = data.losses(30, 3, 0, True)
    close(mo.run(learner, losses)[1].loss, reference.expected(learner, losses).paid, 1e-11)


def test_products_raise_a_temperature_that_the_dtype_cannot_resolve():
    """One axis falls 10^12 behind, and the bound grows by the rounding of that."""
    learner, losses = mo.AdaHedge(3, method="matmul"), np.float32(data.losses(1100, 3))
    losses[:50], losses[50] = np.diag([0, 0, 1]), np.diag([0, 0, 1e12])
    state, _ = mo.run(learner, losses, solver="scan")
    checking.assert_density(state.play)
    assert state.play[2, 2] < 1e-6
    assert learner.regret(state) <= learner.bound(state) < 1e7


@pytest.mark.parametrize("kind", [mo.AdaHedge, mo.Hedge, mo.SharedSquint])
def test_on_a_gpu_a_small_step_takes_the_solver_for_stacks(kind, monkeypatch):
    learner, loss = kind(7, method="eigh"), np.float32(data.losses(1, 7)[0])
    state = learner.init()

    def stacks(function, *args):
        text = checking.lowered_for("cuda", function, *args)
        return re.findall(r"@cusolver.*: \(tensor<(\w+)xf32>", text)

    monkeypatch.setattr("matrix_online._backend.tuning.default_platform", lambda: "cuda")
    assert stacks(kind(7).step, state, loss) == ["2x7x7"]
    assert stacks(jax.vmap(kind(7).step, (None, 0)), state, np.stack(3 * [loss])) == ["3x7x7"]
    with jax.default_matmul_precision("highest"):  # a context of its own, so it is traced anew
        paired = learner.step(state, loss)[1]
    monkeypatch.undo()
    close(paired, learner.step(state, loss)[1], 1e-6)


@pytest.mark.parametrize("kind", [*SELF_TUNING, mo.Hedge, mo.Squint])
def test_on_a_gpu_a_larger_step_has_no_decomposition_loop_or_branch(kind):
    learner = kind(20)
    text = checking.lowered_for(
        "cuda", learner.step, jax.eval_shape(learner.init), np.eye(20, dtype="f")
    )
    assert "dot_general" in text
    assert not re.search(r"custom_call|stablehlo\.while", text)


@pytest.mark.parametrize("kind", [mo.Squint, mo.IProd])
def test_a_skipped_rate_comes_back_in_time(kind, x64, on_the_cpu):
    """Only the kernel skips rates."""
    if not kernel.available():
        pytest.skip(kernel.describe())
    dim = 9
    fast = kind(dim, grid=mo.Grid([0.5, 0.001], [1e-5, 1]), method="native")
    plain = dataclasses.replace(fast, method="eigh")
    coins = np.random.default_rng(0).integers(2, size=(3000 if kind is mo.IProd else 1500, dim))
    noisy = coins[:, :, None] * np.eye(dim)
    middle = mo.run(fast, noisy)[0]
    truth = mo.run(plain, noisy)[0]
    assert middle.private.log_partitions[0] > truth.private.log_partitions[0] + 1  # only a ceiling
    close(fast.rate_weights(middle)[0], plain.rate_weights(truth)[0], 0, 1e-9)

    easy = np.array(1500 * [np.diag(np.arange(dim) > 0)])
    (end, history), (_, expected) = (
        mo.run(fast, easy, state=middle),
        mo.run(plain, easy, state=truth),
    )
    close(history.loss, expected.loss, 1e-11)
    assert fast.rate_weights(end)[0] > 0.5


@pytest.mark.parametrize("dim", [4, 12])
def test_vmap_over_streams_equals_each_alone(dim):
    learner = mo.Squint(dim)
    streams = data.losses(3 * 40, dim).reshape(3, 40, dim, dim)
    together = jax.vmap(lambda losses: mo.run(learner, losses)[0].play)(streams)
    close(together, [mo.run(learner, losses)[0].play for losses in streams])


def decompositions(learner, loss):
    found = checking.equations(learner.step, learner.init(), loss)
    names = ("eigh", "svd", "cholesky", "lu", "qr")
    return [e.invars[0].aval.shape for e in found if e.primitive.name in names]


@pytest.mark.parametrize("kind", [mo.Squint, mo.IProd])
def test_a_round_is_one_batched_eigh_or_none(kind):
    loss, prior = np.eye(20) / 2, data.density(20)
    assert decompositions(kind(20, prior=prior, method="eigh"), loss) == [(12, 20, 20)]
    assert decompositions(kind(20, prior=prior, method="matmul"), loss) == []


def test_adahedge_and_shared_squint_need_one_decomposition():
    assert decompositions(mo.AdaHedge(5, method="eigh"), np.eye(5)) == [(5, 5)]
    assert decompositions(mo.SharedSquint(5, method="eigh"), np.eye(5)) == [(5, 5)]


def test_auto_follows_the_platform_that_is_compiled_for(monkeypatch):
    monkeypatch.setattr("matrix_online._backend.tuning.default_platform", lambda: "cuda")
    learner, losses = mo.Hedge(4), np.zeros((2048, 4, 4), np.float32)
    run = lambda **options: lambda x: mo.run(learner, x, state=state, **options)[1].loss  # noqa: E731
    state = learner.init()
    assert "syevd" not in checking.lowered_for("cpu", run(), losses)
    batched_products = r"dot_general.*-> tensor<2048x4x4xf32>"
    assert re.search(batched_products, checking.lowered_for("cuda", run(), losses))
    assert "Eigh" in checking.lowered_for("tpu", run(), losses)
    assert "cusolver_syevd" in checking.lowered_for("cuda", run(solver="scan"), losses)


def test_on_a_gpu_the_products_are_batched_over_the_rates():
    learner, loss = mo.Squint(300), np.eye(300)
    text = checking.lowered_for("cuda", learner.step, jax.eval_shape(learner.init), loss)
    assert len(re.findall(r"dot_general.*-> tensor<12x300x300xf32>", text)) == 4
    assert "cusolver" not in text
