"""Cutting arrays with time first into windows of one size, which share one compiled program."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend import tuning
from matrix_online._inputs import containers
from matrix_online._inputs.arrays import replicated

Stage = Callable[[Any], Any]  # makes arrays ready for the device


def length_of(arrays: Any) -> int:
    return len(jax.tree.leaves(arrays)[0])


def entries_per_round(arrays: Any) -> int:
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(arrays))


def window(arrays: Any, start: int, size: int, stage: Stage) -> Any:
    """The staged rounds from `start`, padded to `size`. No more of a memory map is read."""
    if any(map(_stays_on_device, jax.tree.leaves(arrays))):
        return stage(jax.tree.map(lambda x: _take_anywhere(x, start, size), arrays))
    staged = stage(jax.tree.map(lambda x: np.asanyarray(x)[start : start + size], arrays))
    return jax.tree.map(lambda x: _padded(x, size), staged)


def whole(chunks: Any, stage: Stage) -> Any:
    """All chunks, staged and joined; None if there is none.

    Each is copied before the next is asked for, since an iterator may refill one buffer.
    """

    def settled(array: Any) -> Any:
        return array if isinstance(array, jax.Array) else _padded(array, len(array))

    def join(*parts: Any) -> Any:
        return parts[0] if len(parts) == 1 else jnp.concatenate(parts)

    parts = [jax.tree.map(settled, stage(chunk)) for chunk in chunks]
    return jax.tree.map(join, *parts) if parts else None


@functools.partial(jax.jit, static_argnames="size")
def take(array: Array, start: Array, size: int) -> Array:
    """A window that is cut on the device. Its padding repeats the last round."""
    rounds = start + jnp.arange(size, dtype=jnp.int32)
    return jnp.take(replicated(array), rounds, axis=0, mode="clip")


def is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _stays_on_device(array: Any) -> bool:
    return isinstance(array, jax.Array) and (tuning.default_platform() != "cpu" or is_key(array))


def _take_anywhere(array: Any, start: int, size: int) -> Any:
    if isinstance(array, jax.Array):
        return take(array, start, size)
    return array[np.minimum(np.arange(start, start + size), len(array) - 1)]


def _padded(array: Any, size: int) -> Any:
    """With zeros, and in the dtype that JAX will use, so that JAX makes no further copy."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if len(array) == size and dtype == array.dtype:
        return array
    padded = containers.aligned(np.zeros, (size, *array.shape[1:]), dtype)
    with np.errstate(over="ignore"):  # an infinity is rejected with its round
        padded[: len(array)] = array
    return padded
