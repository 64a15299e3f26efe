"""States, their probabilities by the textbook formula, and simulated counts."""

import functools
import itertools
import json
from pathlib import Path

import numpy as np

from tests.support import data

IONS = Path(__file__).parents[2] / "recordings" / "ions"
# Row s is the bra of the outcome s.
BRAS = {
    "X": np.array([[1, 1], [1, -1]]) / 2**0.5,
    "Y": np.array([[1, -1j], [1, 1j]]) / 2**0.5,
    "Z": np.eye(2),
}


def ion_counts():
    return json.loads((IONS / "counts.json").read_text())


def all_bases(qubits):
    return ["".join(letters) for letters in itertools.product("XYZ", repeat=qubits)]


def pure(vector):
    return np.outer(vector, np.conj(vector)) / np.vdot(vector, vector).real


def random_pure(qubits, seed=0):
    return pure(data.gaussian(2**qubits, seed, is_complex=True))


def ghz(qubits):
    return pure(np.isin(np.arange(2**qubits), [0, 2**qubits - 1]) * 1.0)


def noisy(rho, share):
    return (1 - share) * rho + share * np.eye(len(rho)) / len(rho)


def flips(qubits):
    """A readout error that is not symmetric, and differs from qubit to qubit."""
    return np.array(
        [[[1 - 0.01 * q, 0.04 * q], [0.01 * q, 1 - 0.04 * q]] for q in range(1, qubits + 1)]
    )


def born_rule(rho, bases, readout=None):
    bras = np.array([functools.reduce(np.kron, map(BRAS.get, basis)) for basis in bases])
    table = ((bras @ rho) * bras.conj()).real.sum(-1).clip(0)
    return table if readout is None else table @ functools.reduce(np.kron, readout).T


def measure(rho, bases, shots, readout=None, seed=0):
    table = born_rule(rho, bases, readout)
    return bases, np.random.default_rng(seed).multinomial(shots, table / table.sum(1)[:, None])


def trace_distance(a, b):
    return np.abs(np.linalg.eigvalsh(a - b)).sum() / 2
