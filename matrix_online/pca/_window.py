"""The last rows of a stream, from which a learner says how the stream is now."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._linalg.sums import Sum
from matrix_online.pca._following import window_length
from matrix_online.pca._rows import Rows


class Window(NamedTuple):
    origin: Array  # the newest row: differences from it keep their digits under a large mean
    rows: Array  # less the origin, the newest last

    @classmethod
    def empty(cls, dim: int, rank: int, dtype: np.dtype) -> "Window":
        return cls(jnp.zeros(dim, dtype), jnp.zeros((window_length(rank), dim), dtype))

    def after(self, batch: Rows) -> "Window":
        """Takes in the last valid rows of a batch. If it has none, the round is undone."""
        length, size = len(self.rows), batch.size()
        room = batch.at_most(length)
        count = jnp.minimum(size, room)
        last = lax.stop_gradient(batch).part(size - count, room, size)
        origin = last.leading[count - 1]
        new = last.minus(Sum(origin, jnp.zeros_like(origin)))
        both = jnp.concatenate([self.rows + (self.origin - origin)[None, :], new])
        shift = 1 if room == 1 else count  # a fixed shift is faster
        return Window(origin, lax.dynamic_slice_in_dim(both, shift, length))
