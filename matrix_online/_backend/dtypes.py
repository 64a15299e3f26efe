"""Precisions, and the rounding that goes with each."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

LEAST_TOLERANCE = 1e-5

_finfo: Any = functools.cache(jnp.finfo)  # looking it up anew would show in a small round


def real_dtype(dtype: DTypeLike) -> np.dtype:
    return _finfo(dtype).dtype


def common_dtype(*trees: Any) -> np.dtype:
    """The dtype to compute in: it holds every input, and is at least float32."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(np.float32, *(leaf.dtype for leaf in jax.tree.leaves(trees)))


def epsilon(dtype: DTypeLike) -> float:
    """The relative rounding of a dtype: 0 for integers, which are exact."""
    return float(_finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.inexact) else 0.0


def tolerance_of(*dtypes: DTypeLike) -> float:
    """The relative tolerance of a check on values, for the coarsest of the dtypes."""
    return max(LEAST_TOLERANCE, 4 * max(map(epsilon, dtypes)))


def has_complex(tree: Any) -> bool:
    return any(jnp.iscomplexobj(leaf) for leaf in jax.tree.leaves(tree))
