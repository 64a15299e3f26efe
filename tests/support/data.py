"""Seeded inputs."""

import numpy as np

WORKED = np.array([[[1, 0], [0, 0]], [[0.5, 0.5], [0.5, 0.5]], [[0.2, -0.4], [-0.4, 0.8]]])
TURNING = np.array([[[2, 0], [0, 0]], [[1, 1], [1, 1]], [[0, 0], [0, 2]], [[1, -1], [-1, 1]]]) / 2


def gaussian(shape, seed=0, is_complex=False):
    rng = np.random.default_rng(seed)
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if is_complex else real


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def hermitian(shape, seed=0, is_complex=False):
    a = gaussian(shape, seed, is_complex)
    return (a + adjoint(a)) / 2


def unitary(dim, seed=0, is_complex=False):
    return np.linalg.qr(gaussian((dim, dim), seed, is_complex))[0]


def rotation(dim, seed=0):
    q = unitary(dim, seed)
    q[:, 0] *= np.linalg.det(q).round()
    return q


def density(dim, seed=0, is_complex=False):
    a = gaussian((dim, 2 * dim), seed, is_complex)
    return a @ adjoint(a) / np.vdot(a, a).real


def losses(rounds, dim, seed=0, is_complex=False):
    """Random eigenvectors and eigenvalues in [0, 1], about a fixed mean that can be learnt."""
    bases = np.linalg.qr(gaussian((rounds, dim, dim), seed, is_complex))[0]
    values = np.random.default_rng(seed).random((rounds, 1, dim))
    return 0.8 * (bases * values) @ adjoint(bases) + 0.2 * density(dim, 99, is_complex)


def pairs(rounds, dim, seed=0, noise=0.5):
    xs = unit(gaussian((rounds, dim), seed))
    return xs, unit(xs @ rotation(dim, 7).T + noise * gaussian((rounds, dim), seed + 1000))
