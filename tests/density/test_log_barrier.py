import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import matrix_online as mo
from matrix_online.density import _log_barrier
from tests.support import data
from tests.support.checking import assert_density, close

pytestmark = pytest.mark.further("dim")

DIM, ROUNDS = 3, 200


def best_play(S, strength):
    """The maximiser of tr(WS) + strength ln det(dW), and the maximum."""
    values, vectors = np.linalg.eigh(S)
    if strength == 0:
        return np.eye(DIM) / DIM, values[-1]
    lags = (values[-1] - values) / strength
    weights = 1 / (lags + brentq(lambda x: (1 / (x + lags)).sum() - 1, 1, DIM + 1, xtol=1e-15))
    maximum = weights @ values + strength * np.log(DIM * weights).sum()
    return vectors * weights @ data.adjoint(vectors), maximum


def reference(losses):
    """The last play, Delta and lambda, as the manual defines them."""
    S, Delta, strength = np.zeros((DIM, DIM)), 0, 0
    for L in losses:
        W, before = best_play(S, strength)
        R = np.trace(W @ L).real * np.eye(DIM) - L
        S = S + R
        Delta += best_play(S, strength)[1] - before
        strength = max(strength, Delta / DIM, 2 * np.trace(W @ R @ W @ R).real ** 0.5)
    return best_play(S, strength)[0], Delta, strength


def test_it_follows_its_definition(x64):
    learner, losses = mo.LogBarrier(DIM), data.losses(ROUNDS, DIM, is_complex=True)
    losses[50] *= 30
    play, Delta, strength = reference(losses)
    state, X = mo.run(learner, losses)[0], data.density(DIM, 1, is_complex=True)
    close(state.play, play, 1e-10)
    close(learner.bound(state, X), Delta - strength * np.linalg.slogdet(DIM * X)[1], 1e-8)


def streams():
    rng, x = np.random.default_rng(0), data.unit(data.gaussian((ROUNDS, DIM)))
    noisy, fixed = data.losses(ROUNDS, DIM), np.eye(DIM) - np.outer(x[0], x[0])
    turns, t = np.float32(np.linalg.qr(noisy)[0]), np.arange(ROUNDS)[:, None, None]
    return {
        "noisy": noisy,
        "rank one": -x[:, :, None] * x[:, None, :],
        "heavy tails": noisy * rng.standard_cauchy((ROUNDS, 1, 1)),
        "constant": fixed + 0 * t,
        "growing": fixed * 1.1**t,
        "tied": np.diag([0.0, 0, 1]) + 0 * t,
        "alternating": np.diag([1.0, -1, 0]) * (-1) ** t,
        "a jump in scale": noisy * np.where(t < 100, 1e-25, 1e25),
        "a fall in scale": noisy * np.where(t < 100, 1e25, 1e-25),
        "nothing to learn": turns @ turns.mT,
    }


@pytest.mark.parametrize("name", streams())
def test_the_regret_is_under_the_bound_in_single_precision(name):
    learner, losses = mo.LogBarrier(DIM), streams()[name].astype(np.float32)
    state = mo.run(learner, losses)[0]
    assert_density(state.play)
    for X in (None, np.eye(DIM) / DIM, data.density(DIM), np.diag([1.0, 0, 0])):
        assert learner.regret(state, X) <= learner.bound(state, X) < np.inf
    if name == "nothing to learn":
        close(state.play, np.eye(DIM) / DIM, 1e-7)
    else:
        play, Delta, _ = reference(losses.astype(float))
        close(state.play, play, 1e-4)
        rounding = 2e-6 * np.abs(losses.sum(0)).sum()  # the bound allows for that of S
        close(learner.bound(state, np.eye(DIM) / DIM), Delta, rounding, 1e-3)


@pytest.mark.parametrize("size", [2.0**-100, 2.0**100])
def test_the_scale_of_the_losses_does_not_matter(size):
    learner, losses = mo.LogBarrier(DIM), data.losses(ROUNDS, DIM).astype(np.float32)
    scaled, plain = (mo.run(learner, np.float32(s) * losses)[0] for s in (size, 1))
    close(scaled.play, plain.play)
    close(learner.bound(scaled) / size, learner.bound(plain), 0, 1e-3)


@pytest.mark.parametrize("dim", [2, 7, 4096])
def test_the_weights_sum_to_one_however_the_eigenvalues_lie(dim, x64):
    lags = dim * np.r_[0, 0.5, 0.9, 0.99, 1, 1.01, 2, 1e9][:, None] * (np.arange(dim) < dim - 1)
    distances = jax.jit(jax.vmap(_log_barrier._distances))(-lags, np.ones(len(lags)))
    close((1 / distances).sum(1), 1, 1e-13)


def log_loss(W, bit):
    return -jnp.log(W[bit, bit])


def test_it_learns_a_rare_outcome(on_the_cpu):
    learner, rate = mo.LogBarrier(2), 0.005
    least = -10_000 * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    for seed in range(20):
        bits = np.random.default_rng(seed).permutation(np.arange(10_000) < 50).astype(int)
        state, history = mo.run(learner, bits, loss_fn=log_loss)
        assert 0.001 < state.play[1, 1] < 0.015
        assert history.loss.sum() - least < 25
        assert history.loss.sum() - least <= learner.bound(state, np.diag([1 - rate, rate])) < 60
