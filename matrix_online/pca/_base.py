"""The PCA family: how rows are read, and the queries that every PCA learner answers."""

import abc
import dataclasses
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.transforms import is_traced, no_derivative
from matrix_online._core import fields
from matrix_online._core.faults import Fault, first_fault
from matrix_online._core.learner import Learner, read_state
from matrix_online._core.losses import LossFormat, Screened
from matrix_online._core.state import State
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_floats, check_castable, shaped
from matrix_online._linalg.arrays import adjoint, matmul
from matrix_online._linalg.spectral import decompose
from matrix_online.pca._moments import Moments, Rows
from matrix_online.pca._signs import with_positive_peaks


@dataclasses.dataclass(frozen=True)
class RowLosses(LossFormat):
    """A row `(dim,)`, or a batch `(n, dim)`. A learner sees `Rows`."""

    dim: int
    has_derivatives: bool = True  # only they could carry a NaN out of a rejected round

    def read(self, name: str, value: Any, leading: tuple[str, ...]) -> Any:
        if leading and isinstance(value, list) and not value:
            value = np.zeros((0, self.dim))
        rows = shaped(name, value, (*leading, self.dim), (*leading, "n", self.dim))
        return rows[..., None, :] if rows.ndim == len(leading) + 1 else rows

    def stage(self, losses: Any, dtype: np.dtype) -> Rows:
        return Rows.split(losses, dtype)

    def screen(self, loss: Rows, dtype: np.dtype) -> Screened:
        parts = jax.tree.map(lambda part: part.astype(dtype), loss._replace(count=None))
        # x - x is 0 or NaN. On a CPU its sum is several times faster than `isfinite(x).all()`.
        finite = jnp.isfinite((parts.leading - parts.leading).sum())
        if self.has_derivatives:
            parts = jax.tree.map(lambda part: jnp.where(finite, part, 0), parts)
        fault = first_fault((finite, Fault.NOT_FINITE))
        return Screened.whole(parts._replace(count=loss.count), fault)

    def example(self) -> Rows:
        return Rows(np.zeros((1, self.dim), np.float32))


@dataclasses.dataclass(frozen=True, eq=False)
class PCALearner(Learner):
    """A learner whose loss is a row `(dim,)` or a batch `(n, dim)`.

    The private part of its state has a field `moments`.
    """

    rank: int = fields.converted(
        lambda name, value, learner: arguments.integer(name, value, 1, learner.dim - 1), static=True
    )

    def components(self, state: State, *, whole_stream: bool = False) -> Array:
        """Orthonormal rows `(rank, dim)`, as in scikit-learn, for the stream as it is now.

        With `whole_stream`, here and in the other queries, they are those of all rows so far.

        Examples:
            >>> import matrix_online as mo
            >>> pca = mo.StreamingPCA(2, rank=1)
            >>> state, _ = pca.step(pca.init(), [[103, 104], [97, 96]])
            >>> print(*(f"{x:.2f}" for x in pca.components(state)[0]))
            0.60 0.80
        """
        return self._principal_axes(read_state(self, state), bool(whole_stream))[0]

    def explained_variance(self, state: State, *, whole_stream: bool = False) -> Array:
        """The variance of all N rows so far along each component, over N - 1, largest first.

        Examples:
            >>> import matrix_online as mo
            >>> pca = mo.StreamingPCA(2, rank=1)
            >>> state, _ = pca.step(pca.init(), [[103, 104], [97, 96]])
            >>> print(f"{pca.explained_variance(state)[0]:.1f}")
            50.0
        """
        return self._principal_axes(read_state(self, state), bool(whole_stream))[1]

    def transform(self, state: State, X: Any, *, whole_stream: bool = False) -> Array:
        """The coordinates of a row or of rows: `(rank,)` or `(n, rank)`.

        Before any row is accepted this raises a `ValueError`, or gives NaN under a trace.

        Examples:
            >>> import matrix_online as mo
            >>> pca = mo.StreamingPCA(2, rank=1)
            >>> state, _ = pca.step(pca.init(), [[103, 104], [97, 96]])
            >>> print(f"{pca.transform(state, [106, 108])[0]:.1f}")
            10.0
        """
        components = self.components(state, whole_stream=whole_stream)
        X = shaped("X", X, (self.dim,), ("n", self.dim))
        check_castable("X", X, components.dtype)
        rows = Rows.split(X, components.dtype)
        return _if_fitted(state, _coordinates(state.private.moments, components, rows))

    def inverse_transform(self, state: State, Z: Any, *, whole_stream: bool = False) -> Array:
        """The rows that have these coordinates. Like `transform`, it needs an accepted row.

        Examples:
            >>> import matrix_online as mo
            >>> pca = mo.StreamingPCA(2, rank=1)
            >>> state, _ = pca.step(pca.init(), [[103, 104], [97, 96]])
            >>> print(*(f"{x:.1f}" for x in pca.inverse_transform(state, [10])))
            106.0 108.0
        """
        components = self.components(state, whole_stream=whole_stream)
        Z = shaped("Z", Z, (self.rank,), ("n", self.rank))
        check_castable("Z", Z, components.dtype)
        return _if_fitted(state, _rows_at(state.private.moments, components, as_floats(Z)))

    # What a final class supplies, beside `_start`, `_update` and `_regret`.

    @abc.abstractmethod
    def _guarantee(self, state: State, comparator: None) -> Array:
        """The bound on the regret, in the caller's units."""

    @abc.abstractmethod
    def _subspace(self, private: Any, whole_stream: Array | bool) -> tuple[Array, Array]:
        """Orthonormal columns `(dim, rank)` that span the components, and the scatter of all rows
        in that basis `(rank, rank)`, in the unit of the moments."""

    # What the family supplies.

    @jax.jit
    def _principal_axes(self, state: State, whole_stream: Array | bool) -> tuple[Array, Array]:
        """The basis of the subspace in which the scatter is diagonal, and the variances."""
        private = no_derivative(state.private)
        span, scatter = self._subspace(private, whole_stream)
        sums, turn = decompose(scatter)
        components = with_positive_peaks(matmul(span, turn).T[::-1])
        variances = jnp.maximum(sums[::-1], 0) / jnp.maximum(private.moments.rows.total - 1, 1)
        return components, private.moments.in_callers_units(variances)

    @property
    def _losses(self) -> RowLosses:
        return RowLosses(self.dim)

    def _read_comparator(self, comparator: Any) -> NoReturn:
        raise ValueError("comparator must be None: it is always batch PCA of the whole stream.")

    @jax.jit
    def _bound(self, state: State, comparator: Array | None) -> Array:
        return self._guarantee(state, None)


@jax.jit
def _coordinates(moments: Moments, components: Array, rows: Rows) -> Array:
    centred = jax.tree.map(jnp.atleast_2d, rows).minus(moments.mean)
    coordinates = matmul(centred, adjoint(components))
    coordinates = coordinates[0] if rows.leading.ndim == 1 else coordinates
    return jnp.where(moments.rows.total > 0, coordinates, jnp.nan)


@jax.jit
def _rows_at(moments: Moments, components: Array, coordinates: Array) -> Array:
    rows = matmul(coordinates.astype(components.dtype), components)
    rows += jnp.broadcast_to(moments.mean.total, rows.shape)
    return jnp.where(moments.rows.total > 0, rows, jnp.nan)


def _if_fitted(state: State, answer: Array) -> Array:
    if not is_traced(answer) and not state.private.moments.rows.total:
        raise ValueError(
            f"This state has accepted no row ({state.rejected} batches were rejected), so it has "
            "no components yet. Use the state that step or run returns for valid rows."
        )
    return answer
