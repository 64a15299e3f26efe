"""Sums that do not drift over long runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from matrix_online._backend import tuning
from matrix_online._backend.dtypes import real_dtype
from matrix_online._linalg.arrays import scale, weighted_sum

_ROUNDS_IN_A_GROUP = 16


class Sum(NamedTuple):
    """Kahan's running sum. `total` is the value; `excess` is what rounding added to it."""

    total: Array
    excess: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike) -> "Sum":
        return cls(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))

    @classmethod
    def zeros_like(cls, term: Array) -> "Sum":
        return cls.zeros(term.shape, term.dtype)

    def plus(self, term: Array) -> "Sum":
        corrected = term - self.excess
        total = self.total + corrected
        return Sum(total, (total - self.total) - corrected)

    def times(self, factor: ArrayLike) -> "Sum":
        return Sum(scale(factor, self.total), scale(factor, self.excess))

    def shrunk(self, discount: ArrayLike) -> "Sum":
        """`times`, for one real number, without the rounding that a long memory would add up."""
        factor = jnp.asarray(discount, self.total.dtype)
        subtracted = Sum(self.total, factor * self.excess).plus((factor - 1) * self.total)
        return optax.tree.where(factor > 0.5, subtracted, self.times(factor))


def is_sum(node: Any) -> bool:
    return isinstance(node, Sum)


def totals_of(sums: Any) -> Any:
    """A pytree of `Sum`s, with each replaced by its value."""
    return jax.tree.map(lambda s: s.total, sums, is_leaf=is_sum)


def scan_in_parallel(join: Callable[[Any, Any], Any], items: Any) -> Any:
    """`lax.associative_scan`, as one loop: more work, but far less to compile.

    Level k joins each item to the one 2^k before it.
    """
    length = len(jax.tree.leaves(items)[0])

    def level(items: Any, distance: Any) -> tuple[Any, None]:
        before = jnp.arange(length, dtype=jnp.int32) - distance
        joined = join(jax.tree.map(lambda x: x.take(before, 0, mode="clip"), items), items)
        return jax.vmap(optax.tree.where)(before >= 0, joined, items), None

    return lax.scan(level, items, 2 ** np.arange((length - 1).bit_length(), dtype=np.int32))[0]


def running_count(flags: Array) -> Array:
    """A GPU would fuse `jnp.cumsum` with its neighbours, into a kernel that compiles slowly."""
    return scan_in_parallel(jnp.add, flags.astype(jnp.int32))


def before_each_round(first: Array, after: Array) -> Array:
    """The values that each round of a block starts from, given those that each round leaves."""
    return jnp.concatenate([first[None], after[:-1]])


class Decay(NamedTuple):
    """How sums shrink within a block: by the discount, after each valid round."""

    discount: ArrayLike | None
    counts: Array  # of the valid rounds, up to and with each round
    real: np.dtype

    @classmethod
    def of(cls, discount: ArrayLike | None, valid: Array, dtype: DTypeLike) -> "Decay":
        return cls(discount, running_count(valid), real_dtype(dtype))

    @property
    def factor(self) -> Array:
        """The share that one valid round leaves."""
        return jnp.asarray(1 if self.discount is None else self.discount, self.real)

    def over(self, rounds: Array) -> Array:
        """The share that is left after so many valid rounds."""
        if self.discount is None:
            return jnp.ones_like(rounds, self.real)
        log_discount = jnp.log(self.factor)  # -inf if it is subnormal
        return jnp.where(rounds > 0, jnp.exp(rounds.astype(self.real) * log_discount), 1)

    def kept_before_each_round(self) -> Array:
        """The share that is left of a sum from before the block."""
        return self.over(before_each_round(jnp.int32(0), self.counts))

    def totals(self, first: Array, terms: Array) -> Array:
        """`running_sums`, for a sum that is `first` before the block."""
        return scale(self.kept_before_each_round(), first[None]) + self.running_sums(terms)

    def running_sums(self, terms: Array) -> Array:
        """The sum at each valid round, before that round shrinks it. Other rounds must add 0."""
        if tuning.default_platform() != "cpu":
            return self._sums_in_groups(terms)

        def join(early: tuple[Array, Array], late: tuple[Array, Array]) -> tuple[Array, Array]:
            return late[0], scale(self.over(late[0] - early[0]), early[1]) + late[1]

        return scan_in_parallel(join, (self.counts, terms))[1]

    def _sums_in_groups(self, terms: Array) -> Array:
        """Sums each group of rounds, and then the groups in the same way.

        That passes over the memory less often than doubling, and has fewer kernels than a tree.
        """
        size = min(len(terms), _ROUNDS_IN_A_GROUP)
        padding = (0, -len(terms) % size)
        counts = jnp.pad(self.counts, padding, "edge").reshape(-1, size)
        groups = jnp.pad(terms.reshape(len(terms), -1), (padding, (0, 0)))
        shares = jnp.tril(self.over(counts[:, :, None] - counts[:, None, :]))
        in_each_group = jax.vmap(jax.vmap(weighted_sum, (0, None)))
        # Without a barrier, each kernel that reads these would compute them anew.
        sums = lax.optimization_barrier(in_each_group(shares, groups.reshape(*counts.shape, -1)))
        if len(sums) > 1:
            ends = self._replace(counts=counts[:, -1])
            carried = ends._sums_in_groups(sums[:, -1])
            since = counts - before_each_round(jnp.int32(0), ends.counts)[:, None]
            earlier = before_each_round(jnp.zeros_like(carried[0]), carried)
            sums += scale(self.over(since), earlier[:, None])
        return sums.reshape(-1, *terms.shape[1:])[: len(terms)]
