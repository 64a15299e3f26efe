"""Losses as users bring them: good ones give the same result, and bad ones are rejected."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from tests.support import checking, data, reference
from tests.support.checking import close, same_results, same_trees
from tests.support.zoo import DENSITY_KINDS, METHODS


def accepted(learner, loss, dtype=None):
    state, play = learner.step(learner.init(dtype), loss)
    assert np.isnan(play).all() == bool(state.rejected)
    return not state.rejected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.further("method")
def test_one_nan_in_a_large_loss_is_not_lost(method):
    learner, loss = mo.Squint(64, method=method), np.eye(64) / 2
    loss[0, 1] = np.nan
    state, play = learner.step(learner.init(), loss)
    assert state.rejected == 1
    assert np.isnan(play).all()
    close(learner.predict(state), np.eye(64) / 64, 0)


@pytest.mark.parametrize("learner", [mo.Squint(2), mo.Squint(2, method="eigh"), mo.AdaHedge(2)])
@pytest.mark.further("learner")
def test_nothing_is_silently_symmetrised(learner):
    assert not accepted(learner, [[0.5, 0.4], [0, 0.5]])
    assert not accepted(learner, [[0.5, 0.3j], [0.3j, 0.5]], "complex64")
    assert not accepted(learner, [[0.5 + 0.1j, 0], [0, 0.5]], "complex64")
    assert accepted(learner, [[0.5, 0.3 + 1e-6], [0.3, 0.5]])


def test_the_range_is_about_eigenvalues_not_entries():
    assert not accepted(mo.Hedge(2), [[0.9, 0.5], [0.5, 0.9]])
    assert accepted(mo.Hedge(2), [[0.5, -0.5], [-0.5, 0.5]])
    assert accepted(mo.Hedge(2, loss_range=(0, 2)), [[0.9, 0.5], [0.5, 0.9]])
    with pytest.raises(mo.InvalidLossError, match="outside loss_range"):
        mo.run(mo.Hedge(2), [-1e-4 * np.eye(2)])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.tolist(),
        lambda x: x.astype(bool),
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.longdouble),
        lambda x: jnp.asarray(x, jnp.int32),
        lambda x: jnp.asarray(x, jnp.bfloat16),
        lambda x: list(map(jnp.asarray, x.astype(np.float32))),
        np.asfortranarray,
    ],
)
def test_any_container_and_dtype_gives_the_same_state(convert):
    learner, losses = mo.Hedge(2), np.array([np.diag([1, 0]), np.diag([0, 1]), np.diag([1, 0])])
    clean = mo.run(learner, losses.astype(np.float32))[0]
    same_results(learner, mo.run(learner, convert(losses))[0], clean, 1e-7)
    assert accepted(learner, convert(losses[0]))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_coarse_projectors_are_within_rounding(dtype):
    x = data.unit(data.gaussian((50, 6)))
    losses = np.eye(6) - x[:, :, None] * x[:, None, :]
    learner = mo.IProd(6)
    close(mo.run(learner, losses.astype(dtype))[0].play, mo.run(learner, losses)[0].play, 3e-3)


def test_a_range_far_from_zero_allows_for_its_rounding():
    x = data.unit(data.gaussian((20, 3)))
    losses = 1000 * np.eye(3) + x[:, :, None] * x[:, None, :]
    assert mo.run(mo.Hedge(3, loss_range=(1000, 1001)), losses)[1].valid.all()


def test_a_range_far_wider_than_the_losses_keeps_their_digits():
    learner = mo.Squint(2, loss_range=(-1e9, 1e9))
    state, history = mo.run(learner, 100 * [np.diag([0, 1])])
    close([history.loss.sum(), learner.regret(state)], [50, 50], 0, 1e-3)
    assert learner.regret(state) <= learner.bound(state)


@pytest.mark.parametrize(
    ("ends", "flaw"), [((0, 1e300), "too wide"), ((2e7, 2e7 + 1), "too far from 0")]
)
def test_a_range_that_the_dtype_cannot_hold_is_named(ends, flaw):
    with pytest.raises(ValueError, match=f"loss_range .*{flaw}.* float32"):
        mo.run(mo.Squint(2, loss_range=ends), [ends[0] * np.eye(2)])


@pytest.mark.parametrize("size", [1e-30, 2**40, 1e30])
def test_adahedge_takes_any_scale(size):
    learner, losses = mo.AdaHedge(3), (4 * data.hermitian((30, 3, 3))).round().astype(np.int64)
    state, scaled = mo.run(learner, losses)[0], mo.run(learner, losses * size)[0]
    close(scaled.play, state.play)
    close(learner.bound(scaled), float(learner.bound(state)) * size, 0, 1e-5)


def test_adahedge_refuses_losses_that_single_precision_would_take_for_zero():
    learner, losses = mo.AdaHedge(3), data.hermitian((30, 3, 3))
    with pytest.raises(mo.InvalidLossError, match=r"scale .* too small"):
        mo.run(learner, 1e-50 * losses)
    one_faint = np.concatenate([losses[:9], 1e-50 * losses[:1], 0 * losses[:1], losses[9:]])
    close(mo.run(learner, one_faint)[0].play, mo.run(learner, losses)[0].play)


def test_adahedge_keeps_its_bound_through_offsets_and_jumps():
    learner, noise = mo.AdaHedge(3), data.hermitian((60, 3, 3))
    faint = np.array(60 * [np.diag([0, 1, 1])]) + 1e6 * np.eye(3)
    jump = noise * np.repeat([1e-12, 1e12], 30)[:, None, None]
    for losses in (faint, jump, 0 * noise):
        state, _ = mo.run(learner, losses)
        assert learner.regret(state) <= learner.bound(state) < np.inf
    close(learner.bound(state), 0, 0)
    gaps = reference.adahedge(jump, np.eye(3) / 3)[1]
    close(learner.bound(mo.run(learner, jump)[0]), 2 * gaps, 0, 1e-4)


def test_adahedge_does_not_take_rounding_for_a_signal():
    basis = data.unitary(3).astype(np.float32)
    close(mo.run(mo.AdaHedge(3), [basis @ basis.T])[0].play, np.eye(3) / 3)


@pytest.mark.parametrize("solver", ["scan", "parallel"])
def test_an_overflowing_sum_is_rejected_not_kept(solver):
    learner, losses = mo.AdaHedge(2), np.array(6 * [np.diag([1.5e38, 0])])
    with pytest.raises(mo.InvalidLossError, match="overflow") as caught:
        mo.run(learner, losses, solver=solver)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(caught.value.state))
    assert caught.value.state.play[1, 1] > 0.9


@pytest.mark.parametrize("kind", DENSITY_KINDS)
@pytest.mark.further("kind")
def test_low_rank_equals_dense(kind, x64):
    factors = data.unit(data.gaussian((20, 10), is_complex=True)).reshape(20, 5, 2)
    learner = kind(5) if kind is mo.AdaHedge else kind(5, loss_range=(-1, 3))
    state, history = mo.run(learner, mo.LowRank(factors, scale=-3, shift=2))
    dense, expected = mo.run(learner, 2 * np.eye(5) - 3 * factors @ data.adjoint(factors))
    same_results(learner, state, dense, 1e-12)
    close(history.loss, expected.loss, 1e-12)


def test_low_rank_is_checked_on_its_eigenvalues():
    learner, x = mo.Hedge(3), np.array([[0.6], [0.8], [0]])
    assert accepted(learner, mo.LowRank(x))
    assert not accepted(learner, mo.LowRank(1.001 * x))
    assert not accepted(learner, mo.LowRank(x, scale=-1, shift=1.5))  # the shift is an eigenvalue
    assert not accepted(learner, mo.LowRank(np.hstack([x, x])))
    assert not accepted(learner, mo.LowRank(x * np.nan))
    assert not accepted(mo.AdaHedge(3), mo.LowRank(x * 1e30))
    assert accepted(learner, mo.LowRank(np.eye(3), scale=-1, shift=1.5))  # here it is not


def test_a_list_of_low_rank_losses_is_a_stream():
    x = data.unit(data.gaussian((4, 3)))[:, :, None]
    as_list = mo.run(mo.Hedge(3), [mo.LowRank(v, -1, 1) for v in x])
    same_trees(as_list, mo.run(mo.Hedge(3), mo.LowRank(x, -1, 1)))


def test_a_low_rank_stream_is_never_formed_whole(on_the_cpu):
    learner, stream = mo.IProd(24, method="eigh"), mo.LowRank(np.zeros((10_000, 24, 2)))
    found = checking.equations(lambda s, x: mo.run(learner, x, state=s), learner.init(), stream)
    assert max(v.aval.size for e in found for v in e.outvars) < 10_000 * 24 * 24 / 4
