"""The density learners in float64 NumPy, from their formulas."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

RATES = 0.5 ** np.arange(1, 13)
MASSES = 13 / 12 / np.arange(1, 13) / np.arange(2, 14)


def apply(f, a):
    values, vectors = np.linalg.eigh(a)
    return (vectors * f(values)) @ vectors.conj().T


def gibbs(a):
    return apply(softmax, a)


def log_partition(a):
    return logsumexp(np.linalg.eigvalsh(a))


def regret_matrix(play, loss):
    return np.trace(play @ loss).real * np.eye(len(loss)) - loss


def second_order(gain, losses, prior, discount=1.0):
    """W_1..W_{T+1}."""
    log_prior = apply(np.log, prior)
    sums, plays = [0 * prior for _ in RATES], [prior]
    for loss in losses:
        regret = regret_matrix(plays[-1], loss)
        sums = [discount * (a + apply(gain, r * regret)) for a, r in zip(sums, RATES, strict=True)]
        weights = softmax(np.log(RATES * MASSES) + [log_partition(log_prior + a) for a in sums])
        plays.append(np.tensordot(weights, [gibbs(log_prior + a) for a in sums], 1))
    return np.array(plays)


class Run(NamedTuple):
    plays: np.ndarray  # W_1..W_{T+1}
    gaps: float  # Delta
    bound: float  # against the worst comparator for the uniform prior


def _soft_maximum(values, temperatures):
    """That of each row, and its weights. At a temperature of 0, the largest value."""
    masses = np.exp((values - values[:, -1:]) / np.maximum(temperatures, 1e-200)[:, None])
    totals = masses.sum(1)
    return values[:, -1] + temperatures * np.log(totals), masses / totals[:, None]


def _tempered(sums, temperatures, log_prior):
    """The soft maximum and the Gibbs state of each sum in a stack."""
    values, vectors = np.linalg.eigh(sums + temperatures[:, None, None] * log_prior)
    top, weights = _soft_maximum(values, temperatures)
    return top, (vectors * weights[:, None]) @ vectors.conj().mT


def _copies(losses, prior, discounts, hints=None):
    """AdaHedge at each discount, adding up its gaps. Yields each round's plays, Delta and E."""
    dim, log_prior, betas = len(prior), apply(np.log, prior), np.array(discounts, float)
    plays, sums = (
        np.array(len(betas) * [x], np.result_type(losses, x)) for x in (prior, 0 * prior)
    )
    before, gaps, signed = np.zeros((3, len(betas)))
    for t, loss in enumerate(losses):
        sums = sums + np.einsum("kij,ji->k", plays, loss).real[:, None, None] * np.eye(dim) - loss
        values = np.linalg.eigvalsh(sums + (gaps / np.log(dim))[:, None, None] * log_prior)
        gap = _soft_maximum(values, gaps / np.log(dim))[0] - before
        gaps, signed = gaps + np.maximum(gap, 0), signed + gap
        before, plays = _tempered(sums, gaps / np.log(dim), log_prior)
        if hints is not None:
            plays = _tempered(sums - hints[t], gaps / np.log(dim), log_prior)[1]
        sums, (before, gaps, signed) = betas[:, None, None] * sums, betas * [before, gaps, signed]
        yield plays, gaps, signed


def adahedge(losses, prior, discount=1.0, hints=None):
    """With hints, Optimistic. The first loss may not be a multiple of I."""
    plays, gaps, signed = zip(*_copies(losses, prior, [discount], hints), strict=True)
    return Run(np.concatenate([[prior], *plays]), gaps[-1][0], gaps[-1][0] + signed[-1][0])


def tracking(losses, prior, size):
    betas = np.append(1 - 0.5 ** np.arange(1, size), 1)
    weights, mixer_gaps, costs = np.full(size, 1 / size), 0.0, np.zeros(size)
    plays, old_plays, old_gaps = [prior], np.array(size * [prior]), np.zeros(size)
    for t, (loss, (new_plays, gaps, _)) in enumerate(
        zip(losses, _copies(losses, prior, betas), strict=True), 1
    ):
        each = np.einsum("kij,ji->k", old_plays, loss).real
        regrets = weights @ each - each
        costs += regrets + 2 * gaps / betas - 2 * old_gaps
        if regrets.max() > 1e-9 * np.abs(loss).max() or mixer_gaps:
            regrets /= max(1, np.abs(regrets).max() / (mixer_gaps or 2 * old_gaps[-1]))
            if mixer_gaps:
                rate, share = np.log(size * t * t) / mixer_gaps, 1 / (t + 1) ** 2
                tilted = weights * np.exp(rate * regrets)
                mixer_gaps += np.log(tilted.sum()) / rate
                weights = (1 - share) * tilted / tilted.sum() + share / size
            else:
                mixer_gaps = regrets.max()
        plays.append(np.tensordot(weights, new_plays, 1))
        old_plays, old_gaps = new_plays, gaps
    return Run(np.array(plays), gaps[-1], costs.min())


def hedge(losses, prior, rate):
    """W_1..W_{T+1}, where round t has the rate `rate(t)`."""
    rates = np.broadcast_to(rate(np.arange(2, len(losses) + 2)), len(losses))
    plays = _tempered(-np.cumsum(losses, 0), 1 / rates, apply(np.log, prior))[1]
    return np.concatenate([[prior], plays])


class Expected(NamedTuple):
    paid: np.ndarray
    play: np.ndarray
    regret: float
    bound: float | None  # None with a prior, and for Hedge


def expected(learner, losses):
    """What Hedge, AdaHedge, Optimistic or Tracking should make of valid losses."""
    name, dim = type(learner).__name__, learner.dim
    losses = np.asarray(losses, np.result_type(losses, float))
    losses = (losses + losses.conj().mT) / 2
    prior = np.eye(dim) / dim if learner.prior is None else learner.prior
    discount = vars(learner).get("discount") or 1.0
    if name == "Hedge":
        width, rate = np.ptp(learner.loss_range), learner.learning_rate
        plays, bound = (
            hedge(losses / width, prior, lambda t: rate or np.sqrt(4 * np.log(dim) / t)),
            None,
        )
    elif name == "Tracking":
        plays, _, bound = tracking(losses, prior, learner.size)
    else:
        plays, _, bound = adahedge(
            losses, prior, discount, losses if name == "Optimistic" else None
        )
    each, weights = paid(plays, losses), discount ** np.arange(len(losses), 0, -1)
    regret = weights @ each - np.linalg.eigvalsh(np.tensordot(weights, losses, 1))[0]
    return Expected(each, plays[-1], regret, bound if learner.prior is None else None)


def paid(plays, losses):
    return np.einsum("tij,tji->t", plays[: len(losses)], losses).real
