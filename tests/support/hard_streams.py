"""Streams of float32 losses on which an eigensolver, or a sum of its results, could go wrong."""

import dataclasses
import functools

import numpy as np

import matrix_online as mo
from tests.support import data, reference
from tests.support.checking import assert_density, close

WITH_TIES = ("tied", "constant")
NAMES = ("dense", "noise", "rank one", "diagonal", "jump", "1e-30", "1e30", *WITH_TIES)


def losses(name, rounds, dim):
    """Losses with eigenvalues between 0 and the scale of their round, and those scales."""
    rng, basis, scales = np.random.default_rng(0), data.unitary(dim, 3), np.ones(rounds)
    if name == "noise":  # no direction is best, so every eigenvector keeps some weight
        noise = data.hermitian((rounds, dim, dim))
        matrices = np.eye(dim) / 2 + noise / (2.1 * np.abs(np.linalg.eigvalsh(noise)).max())
    elif name in ("rank one", "tied"):
        falling = np.arange(1, dim + 1) ** -0.5
        spreads = falling if name == "rank one" else np.where(np.arange(dim) < 2, 3, 1)
        x = data.unit(data.gaussian((rounds, dim)) * spreads) @ basis
        matrices = np.eye(dim) - x[:, :, None] * x[:, None, :]
    elif name == "constant":  # half of the directions are best
        matrices = np.tile((basis * (np.arange(dim) % 2)) @ basis.T, (rounds, 1, 1))
    elif name == "diagonal":
        matrices = (rng.random((rounds, dim, 1)) < 0.5) * np.eye(dim)
    else:
        matrices = data.losses(rounds, dim)
        scales[: rounds // 2] = 1e-6 if name == "jump" else 1
        scales *= float(name) if name in ("1e-30", "1e30") else 1
    return (scales[:, None, None] * matrices).astype(np.float32), scales


@functools.cache
def case(learner, name, rounds):
    """The learner for this stream, the losses, the scale of each, and what NumPy makes of them."""
    stream, scales = losses(name, rounds, learner.dim)
    if isinstance(learner, mo.Hedge):
        scales = scales.max()
        learner = dataclasses.replace(learner, loss_range=(0, scales))
    return learner, stream, scales, reference.expected(learner, stream)


KINDS = (mo.AdaHedge, mo.Optimistic, mo.Tracking, mo.Hedge)
_ROUNDS = {3: 1100, 17: 600, 64: 250}
_learner = functools.cache(lambda kind, dim: kind(dim))


def check_rounds(kind, dim, method, name):
    """One round after another in float32, against NumPy in float64."""
    learner, stream, scales, expected = case(_learner(kind, dim), name, _ROUNDS[dim])
    learner = dataclasses.replace(learner, method=method)
    state, history = mo.run(learner, stream, state=learner.init("float32"), solver="scan")
    tolerance = 2e-4 if kind is mo.Optimistic or name in WITH_TIES else 2e-5
    close(np.asarray(history.loss) / scales, expected.paid / scales, tolerance)
    assert_density(state.play)
    assert learner.regret(state) <= learner.bound(state)
