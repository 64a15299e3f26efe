"""What the scikit-learn estimator has learnt: a learner's state, and the statistics beside it.

A `Model` never changes. Each batch makes a new one, so a batch that fails loses nothing.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from matrix_online._core.faults import CAUSES, Fault
from matrix_online._core.learner import play_round
from matrix_online._core.state import State
from matrix_online.pca._base import PCALearner
from matrix_online.pca._moments import Rows
from matrix_online.pca._sketched import SketchedPCA, block_size
from matrix_online.pca._streaming import StreamingPCA

RECENT_ROWS = 100


def pick_learner(dim: int, rank: int, solver: str, follow: bool) -> PCALearner:
    """A sketch decomposes a matrix of size about 7 rank, so it pays only for wider rows."""
    width = max(dim, rank + 1)  # a learner must leave a direction out, so add a zero column
    if solver == "exact" or (solver == "auto" and dim <= max(64, 8 * rank)):
        return StreamingPCA(width, rank, forget=follow)
    return SketchedPCA(width, rank)


class Features(NamedTuple):
    """The mean of each feature and its summed squared deviations, in float64."""

    rows: int
    mean: np.ndarray
    squares: np.ndarray

    def after(self, X: np.ndarray) -> "Features":
        """Two groups pool to their own squares, plus those of the distance between their means."""
        rows, mean = self.rows + len(X), X.mean(0, dtype=np.float64)
        deviations, offset = X - mean, mean - self.mean
        within = np.einsum("ij,ij->j", deviations, deviations)
        between = (offset * np.sqrt(self.rows * len(X) / rows)) ** 2
        return Features(rows, self.mean + offset * (len(X) / rows), self.squares + within + between)


class Axes(NamedTuple):
    components: np.ndarray
    variances: np.ndarray
    total_variance: float  # over all directions, of the rows that `variances` describe


@dataclasses.dataclass(frozen=True)
class Model:
    learner: PCALearner
    state: State
    features: Features
    recent: np.ndarray | None  # the last rows, if the model follows the stream
    previous: np.ndarray | None = None  # the components before the last batch, if it follows

    @classmethod
    def empty(cls, dim: int, rank: int, dtype: np.dtype, solver: str, follow: bool) -> "Model":
        learner = pick_learner(dim, rank, solver, follow)
        with _precision(dtype):
            state = learner.init(dtype)
        features = Features(0, np.zeros(dim), np.zeros(dim))
        return cls(learner, state, features, np.zeros((0, dim), dtype) if follow else None)

    def after(self, X: np.ndarray) -> "Model":
        """The model after a batch of finite rows.

        The batch goes in as padded pieces of one shape, so all batch sizes share one program. For
        the exact solver a piece is long enough to outweigh its eigendecompositions.
        """
        learner, state, dtype = self.learner, self.state, self.state.play.dtype
        is_sketch = isinstance(learner, SketchedPCA)
        length = block_size(learner.rank) if is_sketch else min(max(5 * learner.dim, 256), 4096)
        faults = []
        with _precision(dtype):
            for start in range(0, len(X), length):
                rows = X[start : start + length]
                piece = np.zeros((length, learner.dim), np.promote_types(X.dtype, dtype))
                piece[: len(rows), : X.shape[1]] = rows
                padded = Rows.split(piece, dtype)._replace(count=np.int32(len(rows)))
                state, outcome = _play_round(learner, state, padded)
                faults.append(outcome.fault)
        features = self.features.after(X)  # while the device works
        if fault := next(filter(None, map(int, faults)), None):
            raise ValueError(f"X cannot be learnt by a {dtype} model: {CAUSES[Fault(fault)]}.")
        if self.recent is None:
            return Model(learner, state, features, None)
        recent = np.concatenate([self.recent, X[-RECENT_ROWS:]])[-RECENT_ROWS:]
        previous = self.axes.components if self.features.rows else None
        return Model(learner, state, features, recent, previous)

    @functools.cached_property
    def axes(self) -> Axes:
        """Computed when first read: for a sketch it costs as much as a batch."""
        learner, (rows, mean, squares) = self.learner, self.features
        keeps_all = learner.rank == len(mean)
        with _precision(self.state.play.dtype):
            whole_stream = self.recent is None or keeps_all
            components, variances = map(np.array, learner._principal_axes(self.state, whole_stream))
        if keeps_all:  # a component with no variance may have strayed into the zero column
            basis = np.linalg.qr(components[:, :-1].T)[0].T
            components = _aligned(basis, components[:, :-1])
        if self.recent is None:
            return Axes(components, variances, float(squares.sum()) / max(rows - 1, 1))

        if self.previous is not None:
            components = _aligned(components, self.previous)
        centred = self.recent - mean
        variances = ((centred @ components.T) ** 2).mean(0).astype(components.dtype)
        return Axes(components, variances, float((centred**2).sum(1).mean()))

    def __getstate__(self) -> dict[str, Any]:
        """JAX would unpickle a float64 array as float32, so the state is pickled as NumPy."""
        return vars(self) | {"state": jax.device_get(self.state)}


_play_round = jax.jit(play_round)


def _precision(dtype: np.dtype) -> Any:
    """A float64 model works whether or not the program has switched on JAX's double precision."""
    return jax.enable_x64(dtype == np.float64)


def _aligned(rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Each row with the sign that points it along the same row of the reference."""
    return np.where((rows * reference).sum(1, keepdims=True) < 0, -rows, rows)
