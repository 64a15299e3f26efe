"""One sign, or complex phase, for each eigenvector."""

import jax.numpy as jnp
from jax import Array

from matrix_online._backend.dtypes import epsilon
from matrix_online._linalg.arrays import scale


def with_positive_peaks(rows: Array) -> Array:
    """Each row turned so that its largest entry is positive, as in scikit-learn.

    Of entries that are equally large up to rounding, the first decides. Otherwise rounding would
    pick the sign of (1, -1), which is a component of any two standardised features.
    """
    sizes = jnp.abs(rows)
    is_peak = sizes >= (1 - epsilon(rows.dtype) ** 0.5) * sizes.max(1, keepdims=True)
    peaks = jnp.take_along_axis(rows, is_peak.argmax(1, keepdims=True), 1)[:, 0]
    return scale(jnp.sign(peaks).conj(), rows)
