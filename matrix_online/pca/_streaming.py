"""PCA of a stream from its whole scatter matrix, with a regret bound."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._core import fields
from matrix_online._core.faults import Fault, first_fault, first_of, unless_finite
from matrix_online._core.state import State, Update
from matrix_online._linalg.arrays import matmul
from matrix_online._linalg.spectral import decompose, in_bases
from matrix_online.pca._base import PCALearner
from matrix_online.pca._experts import Experts
from matrix_online.pca._moments import Moments, Rows, absorb, conversion, underflows
from matrix_online.pca._sampling import sample_projector


class PCAState(NamedTuple):
    moments: Moments
    experts: Experts


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StreamingPCA(PCALearner):
    """PCA of a stream of raw rows, which follows the stream as it changes. Nothing to tune.

    `step` takes a row `(dim,)` or a batch `(n, dim)`, and returns the expected projector P. A
    batch adds L to the scatter about the running mean, and loses tr((I - P) L). P mixes four
    experts: batch PCA with three lengths of memory, and capped matrix AdaHedge. With
    `whole_stream=True` the queries give exact batch PCA of all rows.

    `bound` is a guarantee on the regret of P against batch PCA of the whole stream, for any rows.
    It says nothing of `components`. A step costs three eigendecompositions and O(n dim^2), so
    batches are far cheaper by the row. The state is O(dim^2): for wide rows take `SketchedPCA`.

    Args:
        dim: The length of a row, at least 2.
        rank: The number of components, from 1 to dim - 1.
        center: Whether to take the running mean off the rows.
        forget: False mixes the experts by AdaHedge, which trusts the best of the whole past. True
            mixes them by fixed share, which follows a change quickly even after a long calm.

    Examples:
        >>> import matrix_online as mo
        >>> pca = mo.StreamingPCA(2, rank=1)
        >>> state, P = pca.step(pca.init(), [[103, 104], [97, 96]])
        >>> (u, v), variance = pca.components(state)[0], pca.explained_variance(state)[0]
        >>> print(f"{u:.2f} {v:.2f} {variance:.2f}")
        0.60 0.80 50.00

    Reference:
        Warmuth and Kuzmin (2008), "Randomized Online PCA Algorithms with Regret Bounds that are
        Logarithmic in the Dimension", for the capping.
    """

    center: bool = fields.flag(True)
    forget: bool = fields.flag(False)

    _saved_name = "StreamingPCA"

    def _start(self, dtype: np.dtype) -> tuple[Array, PCAState]:
        experts = Experts.fresh(self.dim, self.rank, dtype, self.forget)
        return experts.projectors[0], PCAState(Moments.empty(self.dim, dtype), experts)

    def _update(self, state: State, loss: Rows) -> Update:
        old, experts = state.private
        if not len(loss.leading):
            return Update(state.play, state.private, jnp.zeros_like(old.unit))
        moments, Y = absorb(old, loss, self.center)
        L = matmul(Y.T, Y.conj())
        experts = experts.rescaled(conversion(old.unit, moments.unit) ** 2)
        experts, paid = experts.learn(L, loss.size(), state.rounds, self.rank)
        P = experts.play()
        fault = first_of(first_fault((~underflows(old, loss), Fault.UNDERFLOW)), unless_finite(P))
        return Update(P, PCAState(moments, experts), moments.in_callers_units(paid), fault)

    @jax.jit
    def _regret(self, state: State, comparator: Array | None) -> Array:
        moments, experts = state.private
        return moments.in_callers_units(experts.regret(self.rank))

    def _guarantee(self, state: State, comparator: None) -> Array:
        """The mixture's regret against the capped expert, plus that expert's against batch PCA."""
        moments, experts = state.private
        return moments.in_callers_units(experts.mixer().bound() + experts.capped_bound(self.rank))

    def _subspace(self, private: PCAState, whole_stream: Array | bool) -> tuple[Array, Array]:
        moments, experts = private
        vectors = lax.cond(
            whole_stream,
            lambda: experts.spectrum.vectors,
            lambda: decompose(experts.leading_scatter(moments.rows.total)).vectors,
        )
        span = vectors[:, -self.rank :]
        return span, in_bases(experts.scatters.total[0], span, span)

    def sample(self, state: State, key: Array) -> Array:
        """A random projector of the given rank, whose mean is the play.

        Examples:
            >>> import jax
            >>> import matrix_online as mo
            >>> pca = mo.StreamingPCA(2, rank=1)
            >>> print(pca.sample(pca.init(), jax.random.key(0)).trace())
            1.0
        """
        return sample_projector(key, self.predict(state), self.rank)
