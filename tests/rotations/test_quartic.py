"""The steps of the proof at random points, and the bound against adversaries."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from tests.support import data
from tests.support.checking import close

Quartic = mo.rotations.Quartic
T = 60
V, B = 5**0.25 * T**0.5, (1 + 5**0.5) * T / 4
A = B * V / T
E, DIVISOR = A * A + B, 2 * B * (A + V)
POINTS = data.gaussian((2000, 3, 3)) * np.geomspace(0.01, 30, 2000)[:, None, None]


def signed_values(S):
    values = np.linalg.svdvals(S)
    values[..., -1] *= np.sign(np.linalg.det(S))
    return values


def potential(S, k):
    s = signed_values(S)
    cofactors = np.roll(s, 1, -1) * np.roll(s, 2, -1)
    varying = (cofactors**2 + (k + E) * s**2).sum(-1) + 6 * A * s.prod(-1)
    return (varying + k * (k - 1) / 2 + k * E + 3 * B**2 + B * V**2) / DIVISOR


def gradient(S, k):
    U, s, Vt = np.linalg.svd(S)
    products = np.roll(s, 1, -1) * np.roll(s, 2, -1) * np.linalg.det(U @ Vt)[..., None]
    cofactors = U * products[..., None, :] @ Vt
    squares = (S * S).sum((-2, -1), keepdims=True)
    return 2 * ((squares + k + E) * S - S @ S.mT @ S + 3 * A * cofactors) / DIVISOR


def test_the_last_potential_is_the_best_gain_plus_squares():
    s = signed_values(POINTS)
    squares = ((np.roll(s, 1, 1) * np.roll(s, 2, 1) + A * s - B) ** 2).sum(1)
    excess = DIVISOR * (potential(POINTS, 0) - s.sum(1))
    close(excess, B * (s.sum(1) - V) ** 2 + squares, 0, 1e-9)
    assert V - 0.1 < potential(np.zeros((3, 3)), T) <= V


@pytest.mark.parametrize("k", [0, 1, T - 1])
def test_a_round_raises_the_potential_by_at_most_the_gain(k):
    x, z = (data.unit(data.gaussian((2000, 3, 1), seed).mT).mT for seed in (1, 2))
    z[::2] *= np.random.default_rng(0).random((1000, 1, 1))
    gain = (z.mT @ gradient(POINTS, k) @ x).ravel()
    slack = potential(POINTS, k + 1) + gain - potential(POINTS + z @ x.mT, k)
    assert -1e-10 < slack.min() < 1e-7


def test_it_plays_the_gradient_and_starts_again(x64):
    xs, ys = data.pairs(T + 1, 3, noise=0.1)
    learner, S, shortened = Quartic(3, horizon=T), np.zeros((3, 3)), 0
    _, plays = jax.lax.scan(learner.step, learner.init(), (xs, ys))
    for t, (x, y) in enumerate(zip(xs[: T - 1], ys, strict=False)):
        w = gradient(S, T - 1 - t) @ x
        is_long = w @ w > 1 and w @ y > 0
        S, shortened = (
            S + np.outer(y - (w @ y * w / (w @ w) if is_long else 0), x),
            shortened + is_long,
        )
        close(plays[t], gradient(S, T - 2 - t), 1e-7)
    assert shortened > 5
    close(plays[T - 1], 0, 0)
    second = Quartic(3, horizon=2 * T)
    close(plays[T], second.step(second.init(), (xs[T], ys[T]))[1], 1e-12)


def mirror(key, state):
    U, _, Vt = jnp.linalg.svd(state.private.correlation.total)
    third = U[:, 2] * jnp.linalg.det(U) * jnp.linalg.det(Vt)
    return Vt[1] + Vt[2], jax.random.rademacher(key, (), U.dtype) * (third - U[:, 1])


def greedy(key, state):
    """Of some random pairs and their mirror images, the one that leaves the most regret."""
    x, y = jax.random.normal(key, (2, 32, 3), state.play.dtype)
    learner = Quartic(3, horizon=T)
    regrets = jax.vmap(lambda *pair: learner.regret(learner.step(state, pair)[0]))(x, y)
    return x[regrets.argmax()], y[regrets.argmax()]


@jax.jit
def regrets_and_bounds(which):
    """One program serves every adversary."""
    learner = Quartic(3, horizon=T)
    adversaries = [mirror, mo.rotations.worst_case(learner, T), greedy]
    play = functools.partial(
        mo.simulate,
        learner,
        functools.partial(jax.lax.switch, which, adversaries),
        rounds=7 * T,
        record=lambda learner, state: (learner.regret(state), learner.bound(state)),
    )
    return jax.vmap(lambda key: play(key=key)[1].records)(jax.random.split(jax.random.key(0), 20))


@pytest.mark.lenient
@pytest.mark.parametrize(("which", "name"), [(0, "mirror"), (1, "worst_case"), (2, "greedy")])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_the_regret_is_under_the_bound_in_every_round(which, name, dtype):
    with jax.enable_x64(dtype == "float64"):
        regrets, bounds = jax.device_get(regrets_and_bounds(which))
    assert bounds.dtype == dtype
    assert (regrets <= bounds).all()
    expected = V * np.repeat(np.cumsum([1, 2**0.5, 2]), [T, 2 * T, 4 * T])
    close(bounds[0], expected, 1e-3)
    assert regrets[:, T - 1].max() > (0.7 if name == "greedy" else 0.94) * V


@pytest.mark.parametrize(
    "arguments", [{"dim": 2, "horizon": 9}, {"dim": 4, "horizon": 9}, {"dim": 3}]
)
def test_what_it_cannot_do_names_water_filling(arguments):
    with pytest.raises(ValueError, match="WaterFilling"):
        Quartic(**arguments)


def test_minimax_names_it():
    with pytest.raises(ValueError, match="Quartic"):
        mo.rotations.Minimax(3)
