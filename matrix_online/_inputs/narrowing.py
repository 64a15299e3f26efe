"""Double-precision matrices on the host, narrowed for a single-precision state.

A plain cast can lose all that matters: beside a large multiple of I, or below the least float32.
"""

from typing import Any

import numpy as np

from matrix_online._backend.dtypes import epsilon
from matrix_online._inputs.containers import private_copy

# A multiple of I this many times the spread of the diagonal costs two digits, and is taken off.
_LARGE = 128
# This share stays, so that the checks still take the caller's own rounding for rounding.
_SHARE_LEFT = 2.0**-28


def loses_digits(matrices: Any, dtype: np.dtype) -> bool:
    return isinstance(matrices, np.ndarray) and epsilon(matrices.dtype) < epsilon(dtype)


def narrowed(array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # an infinity is rejected with its round
        return private_copy(np.asarray(array), np.complex64 if array.dtype.kind == "c" else "f4")


def narrowed_less(matrices: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Each matrix less its own multiple of I, which is taken off before the cast."""
    rest = narrowed(matrices)
    if amounts.any():
        with np.errstate(over="ignore", invalid="ignore"):
            _diagonals(rest)[...] = _diagonals(matrices) - amounts[..., None]
    return rest


def large_identity_parts(matrices: np.ndarray) -> np.ndarray:
    """For each matrix, its multiple of I if that is large, and otherwise 0."""
    diagonals = _diagonals(matrices).real
    first = diagonals[..., 0]
    with np.errstate(over="ignore", invalid="ignore"):
        # Two entries rule most matrices out, which saves reading their whole diagonals.
        large = np.asarray(_LARGE * np.abs(diagonals[..., 1] - first) < np.abs(first))
        large[large] = _LARGE * np.ptp(diagonals[large], axis=-1) < np.abs(first[large])
    # What is beyond float32 stays, and is rejected as not finite.
    return np.where(large & (np.abs(first) < np.finfo("f4").max), (1 - _SHARE_LEFT) * first, 0)


def without_underflow(matrices: np.ndarray, amounts: np.ndarray | None = None) -> np.ndarray:
    """`narrowed_less`, but a matrix that would become 0 is raised to a size that just fits.

    A learner then refuses a stream of such losses by name. Beside larger ones it is nothing.
    """
    amounts = np.zeros(()) if amounts is None else amounts
    try:
        with np.errstate(under="raise"):
            return narrowed_less(matrices, amounts)
    except FloatingPointError:
        rest = matrices - amounts[..., None, None] * np.eye(matrices.shape[-1])
        tiny, sizes = float(np.finfo("f4").tiny), np.abs(rest).max((-2, -1), keepdims=True)
        with np.errstate(all="ignore"):
            vanishes = (sizes > 0) & (sizes < tiny)
            return narrowed(np.where(vanishes, rest / sizes * (1024 * tiny), rest))


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices)
