"""The density learners in float64 NumPy, from their formulas. Each returns W_1..W_{T+1}."""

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
    log_prior = apply(np.log, prior)
    sums, plays = [0 * prior for _ in RATES], [prior]
    for loss in losses:
        regret = regret_matrix(plays[-1], loss)
        sums = [discount * (a + apply(gain, r * regret)) for a, r in zip(sums, RATES, strict=True)]
        weights = softmax(np.log(RATES * MASSES) + [log_partition(log_prior + a) for a in sums])
        plays.append(np.tensordot(weights, [gibbs(log_prior + a) for a in sums], 1))
    return np.array(plays)


def adahedge(losses, prior):
    """Also returns the summed gaps."""
    log_prior, total, gaps, plays = apply(np.log, prior), 0 * prior, 0.0, [prior]
    for loss in losses:
        if gaps:
            rate = np.log(len(prior)) / gaps
            before, after = (log_partition(log_prior - rate * c) for c in (total, total + loss))
            mix_loss = (before - after) / rate
        else:
            mix_loss = np.linalg.eigvalsh(loss)[0]
        gaps, total = gaps + np.trace(plays[-1] @ loss).real - mix_loss, total + loss
        plays.append(gibbs(log_prior - np.log(len(prior)) / gaps * total))
    return np.array(plays), gaps


def paid(plays, losses):
    return np.einsum("tij,tji->t", plays[: len(losses)], losses).real
