"""The minimax value, the lower bound, and each learner's bound."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online import rotations as R
from tests.support import data
from tests.support.checking import close

pytestmark = [pytest.mark.lenient, pytest.mark.further("dim", "learner")]
ROUNDS = 50


def regret_and_bound(learner, state):
    return learner.regret(state), learner.bound(state)


def opponent(learner, style, key, state):
    """Random, opposing the mean, nearly across it, or a reflection."""
    x, noise = jax.random.normal(key, (2, learner.dim))
    x = jnp.ones_like(x) if getattr(learner, "fixed_instance", False) else x
    mean = learner.mean_prediction(state, x)
    across = noise - mean * (mean @ noise) / (mean @ mean + 1e-3)
    return x, jnp.stack([noise, 1e-3 * noise - mean, across, x.at[0].multiply(-1)])[style]


def curves(learner, rounds):
    def one(style, seed):
        adversary = functools.partial(opponent, learner, style)
        key = jax.random.key(seed)
        return mo.simulate(learner, adversary, rounds=rounds, key=key, record=regret_and_bound)[1]

    history = jax.jit(jax.vmap(one))(jnp.arange(32) % 4, jnp.arange(32))
    assert history.valid.all()
    return jax.device_get(history.records)


@pytest.mark.parametrize("dim", [2, 3, 10])
def test_minimax_has_regret_exactly_root_t(dim, x64):
    learner = R.Minimax(dim, horizon=ROUNDS, fixed_instance=dim > 2)
    state, _ = mo.simulate(learner, R.worst_case(learner, ROUNDS), rounds=ROUNDS)
    close(learner.regret(state), ROUNDS**0.5, 1e-12)
    assert curves(learner, ROUNDS)[0].max() <= ROUNDS**0.5


@pytest.mark.parametrize("dim", [2, 3])
def test_the_tight_bound_holds_in_float32(dim):
    def excess(rounds):
        learner = R.Minimax(dim, horizon=rounds, fixed_instance=dim > 2)
        regrets, bounds = mo.simulate(learner, adversary, rounds=500, record=regret_and_bound)[
            1
        ].records
        return regrets[rounds - 1] - bounds[rounds - 1]

    adversary = R.worst_case(R.Minimax(dim, fixed_instance=dim > 2), 500)
    excesses = jax.vmap(excess)(jnp.arange(1, 501, 7))
    assert -1e-4 < excesses.min() <= excesses.max() <= 0


@pytest.mark.parametrize(
    "learner",
    [
        R.WaterFilling(3, horizon=ROUNDS),
        R.WaterFilling(4),
        R.GradientDescent(5, horizon=ROUNDS),
        R.GradientDescent(2),
        R.LieGradient(3, learning_rate=0.1),
        R.AdaHedge(4),
        R.Squint(3),
        R.IProd(6),
        R.Minimax(2),
    ],
    ids=lambda learner: f"{type(learner).__name__}-{learner.dim}",
)
def test_the_worst_case_forces_the_lower_bound(learner, x64):
    state, _ = mo.simulate(learner, R.worst_case(learner, ROUNDS), rounds=ROUNDS)
    assert (
        np.sqrt((learner.dim - 1) * ROUNDS) - 1e-10 <= learner.regret(state) <= learner.bound(state)
    )


@pytest.mark.parametrize(
    "learner",
    [
        R.Minimax(2, horizon=20),
        R.Minimax(4, fixed_instance=True),
        R.WaterFilling(3, horizon=20),
        R.GradientDescent(3, horizon=20),
        R.GradientDescent(3, learning_rate=0.2),
        R.AdaHedge(2),
        R.Squint(4, discount=0.9),
        R.IProd(3),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_no_learner_passes_its_bound_before_or_after_the_horizon(learner):
    regrets, bounds = curves(learner, 200)
    assert (regrets <= bounds).all()
    assert (regrets / bounds).max() > 0.3


def test_the_anytime_rule_survives_the_stream_that_beats_the_naive_one(x64):
    """v / sqrt(|v|^2 + t) would lose much to a straight run followed by sideways moves."""
    learner, x = R.Minimax(2), np.array([1.0, 0])
    state, _ = mo.run(learner, (np.tile(x, (40, 1)), np.tile(x, (40, 1))))
    close(state.play, np.eye(2), 1e-12)
    state, _ = mo.simulate(learner, R.worst_case(learner, 1000), rounds=1000, state=state)
    assert learner.regret(state) <= np.sqrt(2 * 1040)


@pytest.mark.slow
def test_a_deterministic_learner_can_be_made_to_lose_every_round():
    learner = R.LieGradient(3, learning_rate=0.1)
    assert curves(learner, ROUNDS)[0][1, -1] >= ROUNDS


def test_regret_against_a_given_rotation():
    learner, (xs, ys), other = R.WaterFilling(3), data.pairs(30, 3), data.rotation(3, 1)
    state, history = mo.run(learner, (xs, ys))
    close(
        learner.regret(state, other),
        history.loss.sum() - (1 - (ys * (xs @ other.T)).sum(1)).sum(),
        1e-4,
    )
    close(learner.regret(state, R.best_rotation(xs, ys)), learner.regret(state), 1e-4)
