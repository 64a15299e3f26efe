"""Learners that forget: `AdaHedge` with a discount, and `Tracking`."""

import jax
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._rules.mixers import FixedShareMixer
from tests.support import data, duel, reference
from tests.support.checking import assert_density, close
from tests.support.duel import DIM, ROUNDS
from tests.support.zoo import CASES, part

WORKED = np.concatenate([data.WORKED, 2 * [np.diag([0.0, 1.0])]])
SMALL = CASES["Tracking"].learner  # the contract test compiles the same programs


def test_the_worked_example(x64):
    learner = mo.Tracking(2, size=3)
    states = [learner.init()]
    for loss in WORKED:
        states.append(learner.step(states[-1], loss)[0])
    rows = [(0.2, 0), (0.509371, 0.020823), (0.838130, 0.042115), (0.958242, 0.021107)]
    close([states[t].play[0] for t in (1, 3, 4, 5)], rows, 1e-6)
    close(learner.memory_weights(states[3]), 1 / 3, 1e-15)
    last = states[5]
    close(learner.memory_weights(last), (0.981026, 0.009714, 0.009260), 1e-6)
    close(last.private.copies.gaps.total, (0.171636, 0.421171, 0.942014), 1e-6)
    close(last.private.ledger.mixer.gaps.total, 0.106013, 1e-6)
    close([learner.moving_bound(last, P) for P in (0, 1)], (1.566923, 3.179375), 1e-6)
    close(learner.regret_since(last, states[2]), 1.335004, 1e-6)
    close(learner.bound_since(last, states[2]), 2.093771, 1e-6)
    close([learner.regret(last), learner.bound(last)], (0.781083, 1.566923), 1e-6)


def test_a_discount_is_adahedge_on_growing_losses(x64):
    losses, prior = data.losses(30, DIM, is_complex=True), data.density(DIM, is_complex=True)
    plays, gaps = reference.adahedge(losses / 0.8 ** np.arange(30)[:, None, None], prior)
    learner = mo.AdaHedge(DIM, prior=prior, discount=0.8)
    state = learner.init()
    for loss, expected in zip(losses, plays[1:], strict=True):
        state, play = learner.step(state, loss)
        close(play, expected, 1e-12)
    close(learner.bound(state, prior), 0.8**30 * gaps, 1e-12)


@pytest.mark.lenient
def test_the_discounted_bound_against_an_adversary(x64):
    learner = mo.AdaHedge(DIM, discount=0.9)

    def harms(state):
        return (state.private.spectrum.values[-1] - 2 * state.private.gaps.total,)

    for states, losses in duel.duels(learner, harms):
        R = np.diff(duel.regret_sums(states, losses), axis=0)
        ages = np.tril(0.9 ** (np.arange(ROUNDS)[:, None] - np.arange(ROUNDS) + 1))
        regrets = np.linalg.eigvalsh(np.tensordot(ages, R, 1))[:, -1]
        assert 0.7 < (regrets / (2 * states.private.gaps.total[1:])).max() <= 1


@pytest.mark.lenient
def test_every_bound_of_tracking_against_an_adversary(x64):
    learner = mo.Tracking(DIM, size=5)
    a, b = np.triu_indices(ROUNDS + 1, 1)

    def harms(state):
        return learner.regret(state) - learner.moving_bound(
            state, 0
        ), state.private.ledger.mixer.bound()

    @jax.jit
    @jax.vmap
    def on_interval(state, earlier, X):
        queries = learner.regret_since, learner.bound_since
        return [query(state, earlier, Y) for query in queries for Y in (X, None)]

    for states, losses in duel.duels(learner, harms):
        S, last = duel.regret_sums(states, losses), part(states, -1)
        regret, best, bound, any_bound = on_interval(
            part(states, b), part(states, a), duel.leader(S[b] - S[a])
        )
        close([regret, best], 2 * [np.linalg.eigvalsh(S[b] - S[a])[:, -1]], 1e-12)
        assert 0.6 < np.max(regret / bound) <= 1
        assert np.all(bound <= any_bound + 1e-12)

        for length in (1, 5, 20, ROUNDS):  # the best comparator that may switch so often
            X = duel.leader(np.diff(S[::length], axis=0))
            path = np.abs(np.linalg.eigvalsh(np.diff(X, axis=0))).sum() / 2
            moving = reference.paid(X, np.diff(S[::length], axis=0)).sum()
            assert moving <= learner.moving_bound(last, path)

        D, spreads = states.private.ledger.mixer.gaps.total, duel.spread(losses)
        lead = (states.play[:, None] - states.private.plays)[:-1]
        lags = np.cumsum([np.zeros(5), *np.einsum("tkij,tji->tk", lead, losses).real], axis=0)
        assert np.all((lags[b] - lags[a]).max(1) <= 2.2 * D[b] - D[a] + 1e-12)
        assert D[-1] <= np.sqrt(np.log(5 * ROUNDS**2) * spreads @ spreads) / 2 + spreads.max()
        m = 2.0 ** np.arange(1, 5)
        in_advance = 2.2 * D[-1] + (ROUNDS / m + 1) * (np.sqrt(m * np.log(DIM)) + 2) + 3 * m
        assert learner.moving_bound(last, 3) <= in_advance.min()


@pytest.mark.parametrize("name", ["AdaHedge-discount", "Tracking", "Optimistic"])
@pytest.mark.slow
def test_constant_losses_and_long_runs_of_zeros_in_float32(name):
    learner, losses = CASES[name].learner, np.float32(data.losses(3, DIM))
    state = learner.init()
    for loss, rounds in ((losses[0], 10**5), (0 * losses[0], 5000), (losses[1], 10**4)):
        earlier = state
        state, _ = mo.run(learner, np.broadcast_to(loss, (rounds, DIM, DIM)), state=state)
        assert_density(state.play)
        assert learner.regret(state) <= learner.bound(state)
        if loss.any() and name != "Optimistic":
            close(state.play, duel.leader(-loss), 2e-3)
        if name == "Tracking":
            assert learner.regret_since(state, earlier) <= learner.bound_since(state, earlier)


def test_the_mixer_survives_a_huge_jump_in_scale():
    after, mixer = jax.jit(FixedShareMixer.after), FixedShareMixer.fresh(2, np.float32)
    for t, regrets in enumerate(np.float32([[1e-30, -1e-30], [0, -1e20], [1e20, -1e20]])):
        mixer = after(mixer, regrets, np.abs(regrets).max(), np.int32(t))
    close(mixer.weights(), (31 / 32, 1 / 32))  # all but the share of round 3
    close(mixer.bound(), 2.2e20, 0, 1e-5)


def test_bad_queries():
    first = SMALL.init()
    later = SMALL.step(first, np.float32(data.losses(1, DIM)[0]))[0]
    for length in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="path_length must be finite and at least 0"):
            SMALL.moving_bound(later, length)
    assert np.isnan(jax.jit(SMALL.moving_bound)(later, -1.0))
    for query in (SMALL.regret_since, SMALL.bound_since):
        with pytest.raises(ValueError, match="pass the later state first"):
            query(first, later)
        assert np.isnan(jax.jit(query)(first, later))
        with pytest.raises(TypeError, match="state must come from init"):
            query(later, 3)
    with pytest.raises(ValueError, match="size must be from 2 to 32"):
        mo.Tracking(DIM, size=1)
