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
from matrix_online._linalg.arrays import scale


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


def scan_in_parallel(join: Callable[[Any, Any], Any], items: Any, reverse: bool = False) -> Any:
    """`lax.associative_scan`, in a form that compiles quickly."""
    if tuning.default_platform() == "cpu":
        return _scan_by_doubling(join, items, reverse)
    # Without a barrier, the levels would be fused into one kernel, whose code doubles with each.
    return lax.associative_scan(lambda a, b: lax.optimization_barrier(join(a, b)), items, reverse)


def _scan_by_doubling(join: Callable[[Any, Any], Any], items: Any, reverse: bool) -> Any:
    """Level k joins each item to the one 2^k before it. That is more work, but all in one loop."""
    length = len(jax.tree.leaves(items)[0])

    def level(items: Any, distance: Any) -> tuple[Any, None]:
        before = jnp.arange(length, dtype=jnp.int32) + (distance if reverse else -distance)
        joined = join(jax.tree.map(lambda x: x.take(before, 0, mode="clip"), items), items)
        return jax.vmap(optax.tree.where)((before >= 0) & (before < length), joined, items), None

    return lax.scan(level, items, 2 ** np.arange((length - 1).bit_length(), dtype=np.int32))[0]


def running_sums(terms: Array, decays: Array | None = None) -> Array:
    """s_t = decay_t * (s_{t-1} + term_t) from s = 0, along the first axis, in logarithmic depth."""
    if decays is None:
        return scan_in_parallel(jnp.add, terms)

    def join(early: tuple[Array, Array], late: tuple[Array, Array]) -> tuple[Array, Array]:
        return early[0] * late[0], scale(late[0], early[1]) + late[1]

    return scan_in_parallel(join, (decays, scale(decays, terms)))[1]


def before_each_round(first: Array, after: Array) -> Array:
    """The values that each round of a block starts from, given those that each round leaves."""
    return jnp.concatenate([first[None], after[:-1]])


def discounted_totals(first: Array, terms: Array, decays: Array | None) -> Array:
    """A sum after each round of a block, just before that round's decay shrinks it."""
    if decays is None:
        return first[None] + running_sums(terms)
    kept = scan_in_parallel(jnp.multiply, decays)
    shrunk = scale(kept, first[None]) + running_sums(terms, decays)
    return before_each_round(first, shrunk) + terms
