"""What the optimiser remembers of one matrix, and the parameter that goes with it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._core.learner import with_traced_functions
from matrix_online._core.state import State
from matrix_online._inputs.functions import Use
from matrix_online._linalg.arrays import scale, squared_size, trace
from matrix_online.density._base import DensityLearner

GENTLE_STEPS = 50  # the length of a gentle start
MOST_REJECTIONS = 20  # so many in a row turn the parameter NaN


class Settings(NamedTuple):
    learner: DensityLearner
    warm_start: Any
    scale_decay: Any

    def read_now(self, dtype: np.dtype) -> "Settings":
        """With a schedule, or the functions of `Custom`, traced as they are now."""
        learner: Any = with_traced_functions(self.learner, Use("round", dtype))
        return self._replace(learner=learner)


class Origin(NamedTuple):
    """Where a learner started, and two notes that the optimiser's state has no field for.

    Users restore that state with flax, which refuses an added field. But a prior has trace 1, so
    its trace is free to carry the notes: the state holds the prior times -1 after a gentle start,
    and times 2 for each rejection in a row. Both products are exact.
    """

    prior: Array
    is_gentle: Array
    rejections: Array  # in a row, up to `MOST_REJECTIONS`

    def packed(self) -> Array:
        return scale(self._factor(), self.prior)

    @classmethod
    def unpacked(cls, packed: Array) -> "Origin":
        factor = lax.stop_gradient(trace(packed))
        origin = cls(packed, factor < 0, jnp.rint(jnp.log2(jnp.abs(factor))).astype(jnp.int32))
        return origin._replace(prior=scale(1 / origin._factor(), packed))

    def _factor(self) -> Array:
        sign = jnp.where(self.is_gentle, -1, 1).astype(jnp.int32)
        return (sign << self.rejections).astype(real_dtype(self.prior.dtype))


class MatrixState(NamedTuple):
    """One matrix's part of each field of the optimiser's state, in order; or one leaf's."""

    learner: State
    packed_origin: Array
    running_spread: Array
    mean: Array | None = None
    excess: Array | None = None

    @property
    def origin(self) -> Origin:
        return Origin.unpacked(self.packed_origin)

    @property
    def param(self) -> Array:
        """The play; but step t of a gentle start goes only t / `GENTLE_STEPS` of the way to it.

        A learner that tunes itself takes a large first step wherever it starts, and whatever the
        size of the gradient. This lets it find its rate while the parameter hardly moves.
        """
        (prior, is_gentle, _), play, rounds = self.origin, self.learner.play, self.learner.rounds
        share = rounds.astype(real_dtype(play.dtype)) / GENTLE_STEPS
        return jnp.where(is_gentle & (share < 1), prior + scale(share, play - prior), play)

    def started(self, learner: DensityLearner) -> DensityLearner:
        """The learner with the prior that it was started from."""
        return learner._with_prior(self.origin.prior)


def uniform_like(matrix: Array) -> Array:
    return jnp.eye(len(matrix), dtype=matrix.dtype) / len(matrix)


def is_rounding_of(param: Array, exact: Array) -> Array:
    """Whether `param` can be `exact` after an update in its own dtype. A NaN cannot."""
    # In the Frobenius norm: a wide matrix can change a lot, with little change in any one entry.
    size, error = (
        jnp.sqrt(squared_size(x).sum()) for x in (exact, param.astype(exact.dtype) - exact)
    )
    return error <= 2 * epsilon(param.dtype) * size + 4 * epsilon(exact.dtype)
