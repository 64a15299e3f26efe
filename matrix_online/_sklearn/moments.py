"""The mean and the spread of each feature, and centring each batch about them."""

from typing import NamedTuple

import numpy as np

from matrix_online.pca._moments import pooling_share

_SAFE = 2.0**-400, 2.0**400  # sums of squares in this range leave room for all that follows


class Moments(NamedTuple):
    rows: int
    origin: np.ndarray  # the first row: differences from it keep their digits under a large mean
    offset: np.ndarray  # the mean, less the origin
    squares: np.ndarray  # the summed squared deviations, in `unit`
    unit: float = 1.0  # a power of two, and 1 unless the squares would overflow or underflow

    @classmethod
    def empty(cls, dim: int) -> "Moments":
        return cls(0, np.zeros(dim), np.zeros(dim), np.zeros(dim))

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    def after(self, X: np.ndarray) -> tuple["Moments", np.ndarray]:
        """The new moments, and centred rows Y in their unit. The scatter grows by Y^T Y.

        If X is not finite, then neither are the squares.
        """
        origin = self.origin if self.rows else X[0].astype(float)
        with np.errstate(all="ignore"):
            Y = np.subtract(X, origin, dtype=float, order="C")
            step, rows = Y.sum(0) / len(X) - self.offset, self.rows + len(X)
            Y -= self.offset + pooling_share(self.rows, len(X)) * step
            offset = self.offset + step * (len(X) / rows)

            unit, squares = self.unit, self.squares + np.einsum("ij,ij->j", Y, Y)
            if unit != 1 or not _SAFE[0] < squares.max() < _SAFE[1]:
                largest = max(np.abs(Y).max(), np.sqrt(self.squares.max()) * unit)
                unit = float(np.ldexp(0.5, np.frexp(largest)[1])) if largest else 1.0
                Y /= unit
                squares = (np.sqrt(self.squares) * self.unit / unit) ** 2 + (Y * Y).sum(0)
        return Moments(rows, origin, offset, squares, unit), Y
