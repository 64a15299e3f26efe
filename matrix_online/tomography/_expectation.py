"""An expectation with its error bar, straight from the counts, and so with no bias."""

from typing import Any, NamedTuple

import numpy as np

from matrix_online._backend.dtypes import tolerance_of
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import in_double, shaped
from matrix_online.tomography import _pauli
from matrix_online.tomography._counts import LETTERS, read_counts, read_readout


class Estimate(NamedTuple):
    """What `expectation` found."""

    value: float
    error: float


def expectation(counts: Any, observable: Any, readout: Any = None) -> Estimate:
    """An unbiased estimate of tr(rho observable), and its standard error.

    The fitted state is biased, because it must have no negative eigenvalue: its fidelity to a
    nearly pure state comes out too low, by many standard errors. This estimate is linear in the
    counts, and has no such bias. The price is that it can fall outside the observable's range.

    Args:
        counts: As for `fit`. They need only the bases that measure the observable.
        observable: A Hermitian matrix. For the fidelity to a pure state v, it is v v^H.
        readout: As for `fit`.

    Returns:
        A named tuple of `value` and `error`. In about 95% of experiments, the truth is within
        two errors of the value.

    Examples:
        >>> import matrix_online as mo
        >>> value, error = mo.tomography.expectation({"Z": {"0": 90, "1": 10}}, [[1, 0], [0, 0]])
        >>> print(f"{value:.2f} +- {error:.2f}")
        0.90 +- 0.03
    """
    counts = read_counts(counts)
    qubits, dim = counts.qubits, 2**counts.qubits
    observable = shaped(f"observable, for {qubits} qubits,", observable, (dim, dim))
    arguments.check_hermitian("observable", observable)
    readout = read_readout(readout, qubits)
    if counts.are_frequencies:
        raise ValueError("An error bar needs counts, and these are frequencies: they sum to 1.")
    has_shots = counts.table.any(1)
    table, strings = counts.table[has_shots], _pauli.measured_strings(counts.letters[has_shots])
    shots = table.sum(1)

    # The observable is a sum of Pauli strings. Each is averaged over all the shots that measure it.
    terms = _pauli.expectations(in_double(observable)) / dim
    pooled = np.bincount(strings.ravel(), np.tile(shots, dim), dim**2)
    _check_measured(terms, pooled, readout, tolerance_of(observable.dtype))
    weights = terms / np.where(pooled > 0, pooled, np.inf)
    inverses = np.linalg.inv(_pauli.responses(readout)).mT
    scores = _pauli.per_qubit(list(inverses), weights[strings]).reshape(table.shape)

    # One made-up shot, spread over all outcomes, keeps the error from 0 where all shots agree.
    shares = (table + 1 / dim) / (shots[:, None] + 1)
    deviations = scores - (shares * scores).sum(1, keepdims=True)
    variance = (shots + 1) @ (shares * deviations**2).sum(1)
    return Estimate(float((table * scores).sum()), float(np.sqrt(variance)))


def _check_measured(
    terms: np.ndarray, pooled: np.ndarray, readout: np.ndarray, rounding: float
) -> None:
    if (blind := np.flatnonzero(np.isclose(np.linalg.det(readout), 0))).size:
        raise ValueError(
            f"readout[{blind[0]}] gives the same for both bits, so it cannot be undone."
        )
    unmeasured = np.where(pooled > 0, 0, np.abs(terms))
    if unmeasured.max() > rounding * np.abs(terms[1:]).max():
        digits = np.unravel_index(unmeasured.argmax(), (4,) * len(readout))
        string = "".join(("I" + LETTERS)[digit] for digit in digits)
        raise ValueError(
            f"The observable contains the Pauli string {string}, but no shot measures it."
        )
