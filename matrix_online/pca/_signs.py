"""One sign, or complex phase, for each eigenvector. It serves NumPy and JAX arrays alike."""

from typing import Any

from matrix_online._backend.dtypes import epsilon


def with_positive_peaks(rows: Any) -> Any:
    """Each row turned so that its largest entry is positive, as in scikit-learn.

    Of entries that are equally large up to rounding, the first decides. Otherwise rounding would
    pick the sign of (1, -1), which is a component of any two standardised features.
    """
    xp, sizes = rows.__array_namespace__(), abs(rows)
    is_peak = sizes >= (1 - epsilon(rows.dtype) ** 0.5) * sizes.max(1, keepdims=True)
    peaks = xp.take_along_axis(rows, is_peak.argmax(1, keepdims=True), 1)
    return xp.sign(peaks).conj() * rows
