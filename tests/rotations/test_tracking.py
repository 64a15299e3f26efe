"""A discounted AdaHedge, Tracking, and the bounds of the learners that take weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online import rotations as R
from matrix_online.rotations._tracking import _least_gain
from tests.support import data
from tests.support.checking import close
from tests.support.zoo import part

pytestmark = [pytest.mark.lenient, pytest.mark.further("kind", "dim", "learner")]
ROUNDS = 120


def best_gain(S):
    u, s, vt = np.linalg.svd(S)
    return s[..., :-1].sum(-1) + s[..., -1] * np.sign(np.linalg.det(u @ vt))


@jax.jit
def against_an_adversary(learner, seed, heaviest):
    """Each round it tries eight kinds of pairs, and sends the one that leaves the least room.

    Returns, for each round, the state, what was sent, and the regret less the bound.
    """
    n, keys = learner.dim, jax.random.split(jax.random.key(seed), ROUNDS)
    truths = jnp.asarray([data.rotation(n, i) for i in range(3)])

    def one_round(state, key):
        x_key, weight_key = jax.random.split(key)
        x, noise = jax.random.normal(x_key, (2, 2, n))
        truth, mean = truths[(seed + state.rounds // 40) % 3], x @ state.play.T
        ys = [noise, x @ truth.T, 0.1 * noise - mean, x.at[:, 0].multiply(-1)]
        weight = heaviest / 2 * jax.random.uniform(weight_key, (2,)) ** (seed % 4)
        tries = R.Pairs(
            jnp.stack(8 * [x]), jnp.stack(ys + [-y for y in ys]), jnp.stack(8 * [weight])
        )
        states = jax.vmap(learner.step, (None, 0))(state, tries)[0]
        excess = jax.vmap(lambda s: learner.regret(s) - learner.bound(s))(states)
        choice = jnp.where(seed % 3 == 0, 1, excess.argmax())  # or a truth that switches twice
        state, sent = part(states, choice), part(tries, choice)
        return state, (state, sent, excess[choice])

    return jax.lax.scan(one_round, learner.init(), keys)[1]


def play(learner, seed, heaviest):
    return jax.device_get(against_an_adversary(learner, seed, heaviest))


def correlations(sent):
    x, y = (data.unit(np.float64(v)) for v in sent[:2])
    return np.einsum("tp,tpi,tpj->tij", sent.weight, y, x)


def test_adahedge_keeps_its_bound_for_any_discount_and_weights():
    closest = -np.inf
    for seed, discount in enumerate([1.0, 1e-3, 0.3, 0.5, 0.9, 0.99, 1.0, 0.8]):
        learner = R.AdaHedge(3, discount=discount)
        states, sent, excess = play(learner, seed, heaviest=30.0)
        assert not states.rejected.any()
        assert (excess <= 0).all()

        M, last = correlations(sent), part(states, -1)
        decay = discount ** np.arange(ROUNDS, 0, -1)
        gains = np.einsum("tij,tij->t", np.r_[[0 * M[0]], states.play[:-1]], M)
        regret = best_gain(np.tensordot(decay, M, 1)) - decay @ gains
        close(learner.regret(last), regret, 1e-3)
        w = sent.weight.sum(1)
        assert learner.bound(last) <= 2 * w.max() + 2 * np.sqrt(w.max() ** 2 + np.log(4) * w @ w)
        closest = max(closest, regret / learner.bound(last))
    assert closest > 0.6


@pytest.mark.parametrize(("kind", "dim"), [(R.Squint, 3), (R.IProd, 2)])
@pytest.mark.slow
def test_the_mixtures_keep_their_bound_for_any_grid_discount_and_weights(kind, dim):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        grid = mo.Grid(0.5 * 10 ** rng.uniform([-4, -0.3], 0), 10 ** rng.uniform(-6, 0, 2))
        learner = kind(dim, grid=grid, discount=[1.0, rng.uniform(0.5, 1)][seed % 2])
        states, _, excess = play(learner, seed, heaviest=1.0)
        assert not states.rejected.any()
        assert (excess <= 0).all()
        regrets, bounds = regrets_and_bounds(learner, states, data.rotation(dim, seed % 3))
        assert (regrets <= bounds).all()


@jax.jit
def regrets_and_bounds(learner, states, X):
    return jax.vmap(lambda state: (learner.regret(state, X), learner.bound(state, X)))(states)


@pytest.mark.parametrize("dim", [2, 3, 4, 5])
def test_the_least_gain_is_minus_the_best_gain_of_the_opposite(dim):
    for last in (0.5, -0.5):
        values = np.r_[np.arange(dim, 1, -1), last]
        close(_least_gain(values), -best_gain(-np.diag(values)))


@pytest.mark.slow
def test_tracking_keeps_its_bounds_on_every_interval_and_for_switches():
    learner, (starts, ends) = R.Tracking(3, size=5), np.triu_indices(ROUNDS, 1)

    @jax.jit
    def on_intervals(states, other):
        def one(state, earlier):
            queries = learner.regret_since, learner.bound_since
            return [query(state, earlier, X) for X in (None, other) for query in queries]

        return jax.vmap(one)(part(states, ends), part(states, starts))

    closest = 0
    for seed in range(9):
        states, sent, excess = play(learner, seed, heaviest=30.0)
        assert (excess <= 0).all()
        M, other = correlations(sent), data.rotation(3, seed % 3)
        S = np.cumsum(M, 0)
        G = np.cumsum(np.einsum("tij,tij->t", np.r_[[0 * M[0]], states.play[:-1]], M))
        regrets, bounds, other_regrets, other_bounds = on_intervals(states, other)
        between, gained = S[ends] - S[starts], G[ends] - G[starts]
        close(regrets, best_gain(between) - gained, 2e-3)
        close(other_regrets, (between * other).sum((1, 2)) - gained, 2e-3)
        assert (regrets <= bounds).all()
        assert (other_regrets <= other_bounds).all()
        closest = max(closest, (np.array(regrets) / np.maximum(bounds, 1)).max())

        # The best gain up to each round with so many switches, by dynamic programming.
        best, pieces = best_gain(S), np.full((ROUNDS, ROUNDS), -np.inf)
        pieces[starts, ends] = best_gain(between)
        for switches in range(4):
            assert best[-1] - G[-1] <= learner.moving_bound(part(states, -1), switches)
            best = np.maximum(best, (best[:, None] + pieces).max(0))
    assert closest > 0.7


@pytest.mark.parametrize(
    "learner",
    [R.AdaHedge(3, discount=0.5), R.AdaHedge(3, discount=0.998), R.Tracking(3, size=8)],
    ids=["short", "long", "Tracking"],
)
@pytest.mark.slow
def test_constant_pairs_and_long_silences_in_float32(learner):
    x, truth = data.gaussian((2, 3)), data.rotation(3)
    state = learner.init()
    for y, weight, rounds in [(x @ truth.T, 1, 100_000), (x * np.nan, 0, 50_000), (x, 1, 10_000)]:
        stream = R.Pairs(*(np.broadcast_to(v, (rounds, 2, 3)) for v in (x, y)), weight=weight)
        earlier, (state, history) = state, mo.run(learner, stream, state=state)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
        assert learner.regret(state) <= learner.bound(state)
        close(learner.rotation(state), np.eye(3) if y is x else truth, 1e-3)
        close(history.loss[-1], 0, 1e-3)
        if isinstance(learner, R.Tracking):
            assert learner.regret_since(state, earlier) <= learner.bound_since(state, earlier) < 20


def test_tracking_moves_its_weight_to_the_memory_that_suits():
    learner, (xs, ys) = R.Tracking(3, size=8), data.pairs(4000, 3, noise=0.1)
    stream = R.Pairs(*(v.reshape(2000, 2, 3) for v in (xs, ys)), weight=1)
    calm, _ = mo.run(learner, stream)
    state, _ = mo.run(
        learner, part(stream._replace(y=stream.x, weight=np.ones((2000, 2))), slice(20)), state=calm
    )
    assert learner.memory_weights(calm)[5:].sum() > 0.9
    assert learner.memory_weights(state)[:3].sum() > 0.9
    close(learner.rotation(state), np.eye(3), 0.02)
    with pytest.raises(ValueError, match="pass the later state first"):
        learner.bound_since(calm, state)


@pytest.mark.parametrize("solver", ["auto", "scan"])
@pytest.mark.parametrize(
    ("rounds", "weight"),
    [
        ([150], 1e4),
        ([150], 1e12),
        (range(100, 260, 20), 1e4),
        (range(50, 450), 0),
        (range(300), 1e-6),
    ],
)
@pytest.mark.parametrize("learner", [R.Tracking(3), R.AdaHedge(3, discount=0.9)], ids=repr)
@pytest.mark.further("solver")
def test_it_tracks_after_huge_tiny_or_no_weights(learner, rounds, weight, solver):
    """The rotation changes every 100 rounds."""
    truths = np.array([data.rotation(3, seed) for seed in range(20)]).repeat(100, 0)
    xs = data.unit(data.gaussian((2000, 3)))
    ys = np.einsum("tij,tj->ti", truths, xs) + 0.2 * data.gaussian((2000, 3), 1)
    weights = np.ones(2000)
    usual = mo.run(learner, R.Pairs(xs, ys, weights), solver=solver)[1]
    weights[rounds] = weight
    state, history = mo.run(learner, R.Pairs(xs, ys, weights), solver=solver)
    close(np.mean(history.loss[-1400:]), np.mean(usual.loss[-1400:]), 0.01)
    assert learner.regret(state) <= learner.bound(state)


@pytest.mark.parametrize(
    "learner",
    [
        mo.rotations.Tracking(3),
        mo.rotations.Squint(3, discount=0.999),
        mo.rotations.GradientDescent(3),
    ],
    ids=["Tracking", "Squint", "GradientDescent"],
)
def test_one_direction_leaves_the_twist_open_so_the_turn_is_the_smallest(learner):
    x = np.array([1, 2, 3]) / 14**0.5
    y = np.array([[1, 0, 0], [0, 0.8, -0.6], [0, 0.6, 0.8]]) @ x
    readings = y + 0.01 * data.gaussian((5000, 3))
    for rounds in (200, 5000):
        state, _ = mo.run(learner, (np.tile(x, (rounds, 1)), readings[:rounds]))
        close(np.arccos((np.trace(learner.rotation(state)) - 1) / 2), np.arccos(x @ y), 0.02)
