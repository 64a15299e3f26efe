"""Calling the functions of a user's own learner, and checking what they return.

`own` is the user's part of the state: any pytree of arrays.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.dtypes import has_complex, real_dtype
from matrix_online._inputs.arrays import ShapeError, as_floats, check_castable, check_shape, shaped
from matrix_online._inputs.functions import Use, UserFunction, trace

InitFn = Callable[[np.dtype], tuple[Any, Any]]
StepFn = Callable[[Any, Any], tuple[Any, Any]]
BoundFn = Callable[[Any, Array], Any]


def traces(
    init_fn: InitFn, step_fn: StepFn, bound_fn: BoundFn | None, dim: int, loss: Any, use: Use
) -> dict[str, Any]:
    """The functions that `use` calls, as they are now. `loss` has the types that `step_fn` gets."""
    found: dict[str, Any] = dict.fromkeys(["step_fn", "bound_fn"])
    found["init_fn"] = trace(lambda: start(init_fn, dim, use.dtype))
    own = found["init_fn"].result[0]
    if use.job == "round":
        found["step_fn"] = trace(
            lambda own, loss: step(step_fn, own, loss, dim, use.dtype), own, loss
        )
    if use.job == "bound":
        X = jax.ShapeDtypeStruct((dim, dim), _comparator_dtype(use.comparator, use.dtype))
        found["bound_fn"] = trace(lambda own, X: bound(bound_fn, own, X, use.dtype), own, X)
    return found


def start(init_fn: InitFn, dim: int, dtype: np.dtype) -> tuple[Any, Array]:
    """The first `own` and play."""
    if isinstance(init_fn, UserFunction):  # a trace of this function
        return init_fn()
    own, play = _read_result("init_fn", init_fn(dtype), dim, dtype)
    # An explicit dtype, since a Python number is weakly typed and would compile twice.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), own), play


def step(step_fn: StepFn, own: Any, loss: Any, dim: int, dtype: np.dtype) -> tuple[Any, Array]:
    """The next `own`, in the shapes and dtypes of the last, and the next play."""
    new, play = _read_result("step_fn", step_fn(own, loss), dim, dtype)
    before: Any = jax.tree.structure(own)
    after = jax.tree.structure(new)
    if before != after:
        raise ShapeError(
            f"step_fn must return an `own` of the structure that it was given: {before}. "
            f"Got {after}."
        )
    return jax.tree.map_with_path(_like, own, new), play


def bound(bound_fn: BoundFn | None, own: Any, comparator: Array, dtype: np.dtype) -> Array:
    comparator = comparator.astype(_comparator_dtype(comparator, dtype))
    value = jnp.inf if bound_fn is None else bound_fn(own, comparator)
    number = shaped("The value of bound_fn", value, (), real=True)
    return jnp.asarray(number, real_dtype(dtype))


def _comparator_dtype(comparator: Any, dtype: np.dtype) -> np.dtype:
    """A real state may be compared with a complex matrix."""
    return np.promote_types(dtype, np.complex64) if has_complex(comparator) else dtype


def _read_result(function: str, result: Any, dim: int, dtype: np.dtype) -> tuple[Any, Array]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"{function} must return the pair (own, W), got {type(result).__name__}.")
    name = f"W in the pair (own, W) that {function} returns"
    play = as_floats(shaped(name, result[1], (dim, dim)))
    check_castable(name, play, dtype)
    return result[0], jnp.asarray(play, dtype)


def _like(path: Any, old: Array, new: Any) -> Array:
    name = f"own{jax.tree_util.keystr(path)}, as step_fn returns it,"
    new = jnp.asarray(new)
    check_shape(name, new, old.shape)
    if new.dtype == old.dtype:
        return new
    if not np.can_cast(new.dtype, old.dtype, "same_kind"):
        raise TypeError(
            f"{name} is {new.dtype}, but init_fn made it {old.dtype}. "
            "Make it in init_fn with the dtype that it will have."
        )
    return new.astype(old.dtype)
