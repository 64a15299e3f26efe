"""The two ways to keep the scatter of all rows, and the choice between them.

Both take centred rows Y, which add Y^T Y to the scatter. A solver never changes: each batch makes a
new one, so a batch that fails loses nothing.
"""

from typing import NamedTuple

import numpy as np

from matrix_online._sklearn import decompositions
from matrix_online.pca._sketch import block_size, shrink_factors

MOST_EXACT_WIDTH = 2**14  # its scatter takes 2 GB
_AUTO_EXACT_WIDTH = 2**12  # 134 MB
ENTRIES_AT_ONCE = 2**20
_LEAST_BLOCK = 32  # rows wait until there are so many: fewer cost almost as much to take in


class Exact(NamedTuple):
    """The scatter itself. Until there are more rows than features, the rows are smaller."""

    scatter: np.ndarray | None = None  # its upper triangle
    waiting: tuple[np.ndarray, ...] = ()  # rows that are not yet in the scatter
    waiting_rows: int = 0

    def plus(self, Y: np.ndarray) -> "Exact":
        more = Exact(self.scatter, (*self.waiting, Y), self.waiting_rows + len(Y))
        most_waiting = Y.shape[1] if self.scatter is None else _LEAST_BLOCK - 1
        return more if more.waiting_rows <= most_waiting else Exact(more._whole_scatter())

    def rescaled(self, factor: float) -> "Exact":
        scatter = None if self.scatter is None else self.scatter * factor * factor
        return Exact(scatter, tuple(factor * Y for Y in self.waiting), self.waiting_rows)

    def axes(self, rank: int, scale: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The top eigenvalues and eigenvectors, after dividing each feature by `scale`."""
        if self.scatter is None:
            Y = _stacked(self.waiting)
            return decompositions.axes_of_rows(Y if scale is None else Y / scale, rank)
        C = self._whole_scatter()
        return decompositions.axes_of_scatter(
            C if scale is None else C / scale / scale[:, None], rank
        )

    def prepared_for(self, rows: int, dim: int) -> "Exact":
        """Raises if so many more rows would not fit. If they need a scatter, it starts at once."""
        held = min(self.waiting_rows + rows, dim)
        if self.scatter is None and held * dim > MOST_EXACT_WIDTH**2:
            raise ValueError(
                f"The exact solver would need {8e-9 * held * dim:,.1f} GB for {dim:,} features, "
                f"and its limit is that of {MOST_EXACT_WIDTH:,}. Use the sketch: give n_components "
                'as a whole number, with solver="auto" and without standardize.'
            )
        if self.scatter is None and self.waiting_rows + rows > dim:
            return self._replace(scatter=np.zeros((dim, dim), order="F"))
        return self

    def rows_at_once(self, rows: int, batch: int, dim: int) -> int:
        return max(ENTRIES_AT_ONCE // dim, min(dim // 4, 1024))  # each pays for a pass over d x d

    def _whole_scatter(self) -> np.ndarray:
        if not self.waiting and self.scatter is not None:
            return self.scatter
        return decompositions.gram(_stacked(self.waiting).T, self.scatter)


class Sketched(NamedTuple):
    """A few orthogonal rows B whose scatter is close to that of all rows, as in `SketchedPCA`."""

    rank: int
    sketch: np.ndarray
    waiting: tuple[np.ndarray, ...] = ()
    waiting_rows: int = 0

    def plus(self, Y: np.ndarray) -> "Sketched":
        more = Sketched(self.rank, self.sketch, (*self.waiting, Y), self.waiting_rows + len(Y))
        return more if more.waiting_rows < _LEAST_BLOCK else Sketched(self.rank, more._folded())

    def rescaled(self, factor: float) -> "Sketched":
        waiting = tuple(factor * Y for Y in self.waiting)
        return self._replace(sketch=factor * self.sketch, waiting=waiting)

    def axes(self, rank: int, scale: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        assert scale is None, "only the exact solver standardizes"
        return decompositions.axes_of_orthogonal_rows(self._folded(), rank)

    def prepared_for(self, rows: int, dim: int) -> "Sketched":
        return self

    def rows_at_once(self, rows: int, batch: int, dim: int) -> int:
        """A fold is exact in its top rows, so larger blocks are more accurate, and slower."""
        if not len(self.sketch) and rows <= min(batch, dim) and rows * dim <= _AUTO_EXACT_WIDTH**2:
            return rows
        return max(
            block_size(self.rank), min(rows // 8, batch // 4, dim // 8, ENTRIES_AT_ONCE // dim)
        )

    def _folded(self) -> np.ndarray:
        if not self.waiting:
            return self.sketch
        Z, size = _stacked((self.sketch, *self.waiting)), max(2 * self.rank + 8, 24)
        vectors, squares = decompositions.left_singular(Z, self.rank, size + 1)
        if len(squares) > size:
            vectors = vectors[:, :size] * shrink_factors(squares[:size], squares[size])
        return vectors.T @ Z


Solver = Exact | Sketched


def exact_is_affordable(dim: int, rank: int, batch: int, rows: int) -> bool:
    """Whether "auto" takes the exact solver, for components that are read after every `rows`.

    It does for narrow rows, and wherever it takes under a third of the time that `IncrementalPCA`
    spends on an SVD of each batch. The costs are in nanoseconds, measured on two cores; only their
    ratios matter.
    """
    if dim <= max(64, 8 * rank):
        return dim <= MOST_EXACT_WIDTH
    exact = 0.015 * rows * dim**2 + 0.05 * dim**3
    decomposing_batches = 0.35 * rows * dim * min(batch + rank, dim)
    return dim <= _AUTO_EXACT_WIDTH and 3 * exact <= decomposing_batches


def _stacked(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    parts = tuple(part for part in parts if len(part)) or parts
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
