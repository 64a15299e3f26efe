"""Reading a caller's array: its container, its shape and its dtype."""

import functools
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import epsilon, has_complex
from matrix_online._backend.transforms import is_traced
from matrix_online._inputs import containers


class ShapeError(ValueError, AssertionError):
    """A wrong shape. Callers may catch it as chex's error or as NumPy's."""


def is_plain(value: Any) -> bool:
    """Whether it is a NumPy array of no subclass, or a concrete JAX array on one device."""
    if type(value) is np.ndarray:
        return True
    is_concrete = not isinstance(value, jax.core.Tracer) and isinstance(value, jax.Array)
    return is_concrete and isinstance(value.sharding, jax.sharding.SingleDeviceSharding)


def as_array(name: str, value: Any) -> Any:
    """A NumPy or JAX array of numbers, with NaN for what is masked or missing.

    An array, a memory map included, is not copied. Pass the result through `as_floats` or
    `in_double` before computing with it.
    """
    is_numeric = type(value) is np.ndarray and value.dtype != object
    if not is_numeric and not isinstance(value, jax.Array):
        try:
            value = containers.to_numpy(name, value)
        except jax.errors.TracerArrayConversionError:
            value = jnp.asarray(value)
        except ValueError as error:
            raise ShapeError(f"{name} must be a rectangular array: {error}") from None
    if not _holds_numbers(value.dtype):
        raise TypeError(f"{name} must hold numbers, got dtype {value.dtype}.")
    return value


@functools.cache
def _holds_numbers(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_


def as_floats(array: Any) -> Any:
    """`for_device`, in a floating dtype. Left to JAX, large integers would wrap."""
    if isinstance(array, jax.Array):
        return for_device(
            array if jnp.issubdtype(array.dtype, jnp.inexact) else array.astype(float)
        )
    return for_device(array, _floating(array.dtype))


@functools.cache
def _floating(dtype: np.dtype) -> np.dtype:
    if epsilon(dtype) > np.finfo(np.float64).eps:
        return dtype.newbyteorder("=")
    return np.dtype(complex if dtype.kind == "c" else float)


def for_device(array: Any, dtype: np.dtype | None = None) -> Any:
    """The result of `as_array` as a compiled function may take it. `dtype` casts a NumPy array.

    JAX may read a NumPy array after the call has returned, when the caller has refilled it. So it
    gets a copy, unless it will make one at once itself, to narrow the dtype.
    """
    if isinstance(array, jax.Array):
        return replicated(array)
    array = containers.unmasked(array)
    dtype = array.dtype.newbyteorder("=") if dtype is None else dtype
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        return array.astype(dtype, copy=False)
    return containers.private_copy(array, dtype)


def replicated(array: jax.Array) -> jax.Array:
    """An array that is split over the explicit axes of a mesh, made whole on each device.

    A round needs all of its input. An axis that `vmap` maps over is not seen here, and stays split.
    """
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    mesh = sharding.mesh if is_traced(array) else array.sharding.mesh  # type: ignore[attr-defined]
    return jax.sharding.reshard(array, jax.NamedSharding(mesh, jax.P()))


def in_double(array: Any) -> np.ndarray:
    return containers.unmasked(array).astype(complex if jnp.iscomplexobj(array) else float)


def check_shape(name: str, array: Any, *allowed: Sequence[int | str]) -> None:
    """One of the allowed shapes must fit. A string names an axis of any length."""
    closest = min(allowed, key=lambda shape: abs(len(shape) - array.ndim))
    try:
        _assert_shape(tuple(array.shape), tuple(closest))
    except AssertionError:
        wanted = " or ".join(str(tuple(shape)).replace("'", "") for shape in allowed)
        raise ShapeError(f"{name} must have shape {wanted}, got {array.shape}.") from None


@functools.lru_cache(1024)  # chex takes longer than a small round
def _assert_shape(shape: tuple[int, ...], wanted: tuple[int | str, ...]) -> None:
    sizes = tuple(None if isinstance(size, str) else size for size in wanted)
    chex.assert_shape(jax.ShapeDtypeStruct(shape, bool), sizes)


def shaped(name: str, value: Any, *allowed: Sequence[int | str], real: bool = False) -> Any:
    if type(value) is np.ndarray and value.dtype.kind == "f" and value.shape in allowed:
        return value  # a call for each round has no time for more
    array = as_array(name, value)
    check_shape(name, array, *allowed)
    if real and jnp.iscomplexobj(array):
        raise TypeError(f"{name} must be real, got dtype {array.dtype}.")
    return array


def square_matrix(
    name: str, value: Any, dim: int | None = None, real: bool = False, stack: bool = False
) -> Any:
    """With `stack`, it may have further axes in front."""
    array = as_array(name, value)
    leading = ("n",) * (array.ndim - 2) if stack else ()
    array = shaped(name, array, (*leading, dim or "d", dim or "d"), real=real)
    check_shape(name, array, leading + (max(array.shape[-2], 1),) * 2)
    return as_floats(array)


def check_castable(name: str, value: Any, dtype: DTypeLike) -> None:
    """Complex values would lose their imaginary part in a real state."""
    if has_complex(value) and not jnp.issubdtype(dtype, jnp.complexfloating):
        wider = np.promote_types(dtype, np.complex64)
        raise TypeError(
            f"{name} is complex but the state is {np.dtype(dtype)}: "
            f"make the state with init(dtype=jnp.{wider})."
        )
