"""Checks of arguments: their types always, and their values where those are concrete."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import tolerance_of
from matrix_online._backend.transforms import is_traced
from matrix_online._inputs import arrays, containers


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if is_traced(value):
        raise TypeError(f"{name} is static: it must be a Python integer, not a traced value.")
    if isinstance(value, jax.Array | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if not low <= int(value) <= high:
        wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {wanted}, got {value}.")
    return int(value)


def dimension(name: str, value: Any, most: int) -> int:
    """The size of a learner. Beyond `most` it is refused at once, before memory runs out."""
    size = integer(name, value, 2)
    if size > most:
        raise ValueError(
            f"{name} must be at most {most:,}, got {size:,}: the state would be too large. "
            "It is the length of one row or vector, not the number of rounds or entries. "
            "For a very large one, use SketchedAdaHedge, or SketchedPCA for PCA."
        )
    return size


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def at_most_one(**arguments: Any) -> None:
    given = [name for name, value in arguments.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Give at most one of {', '.join(arguments)}; got {' and '.join(given)}.")


def number(
    name: str, value: Any, wanted: str = "finite", fits: Callable[[float], bool] = math.isfinite
) -> Any:
    """A real scalar: a Python float, or a tracer.

    Complex dtypes pass, because `optax.inject_hyperparams` casts to the dtype of the model.
    """
    is_numpy = isinstance(value, np.floating) or (type(value) is np.ndarray and not value.ndim)
    plain = value.item() if is_numpy else value
    if isinstance(plain, (float, int)) and abs(plain) < 1e30 and fits(float(plain)):
        return float(plain)
    scalar = arrays.shaped(name, value, ())
    if is_traced(scalar):
        return arrays.as_floats(scalar.real)
    concrete = complex(scalar)
    if concrete.imag or not math.isfinite(concrete.real) or not fits(concrete.real):
        raise ValueError(f"{name} must be {wanted}, got {value}.")
    return concrete.real


def positive(name: str, value: Any) -> Any:
    return number(name, value, "positive and finite", lambda x: x > 0)


def fraction(name: str, value: Any) -> Any:
    return number(name, value, "in (0, 1]", lambda x: 0 < x <= 1)


def horizon(value: Any) -> Any:
    return number("horizon", value, "a whole number, at least 1", lambda x: x >= 1 and x % 1 == 0)


def check_finite(name: str, array: Any) -> None:
    if not is_traced(array) and not np.isfinite(containers.unmasked(array)).all():
        raise ValueError(f"{name} must be finite, got NaN or infinity.")


def check_hermitian(name: str, matrix: Any) -> None:
    if is_traced(matrix):
        return
    check_finite(name, matrix)
    exact = arrays.in_double(matrix)
    asymmetry = np.abs(exact - exact.conj().mT).max((-2, -1))
    if (is_off := asymmetry > tolerance_of(matrix.dtype) * np.abs(exact).max((-2, -1))).any():
        raise ValueError(
            f"{name} must be Hermitian, got one that differs from its adjoint by "
            f"{asymmetry[is_off][0]:.3g}."
        )


def check_semidefinite(name: str, matrix: Any) -> None:
    if is_traced(matrix):
        return
    check_hermitian(name, matrix)
    values = np.linalg.eigvalsh(arrays.in_double(matrix))
    if (is_off := values[..., 0] < -tolerance_of(matrix.dtype) * values[..., -1]).any():
        least = values[is_off][0, 0]
        raise ValueError(f"{name} must be positive semidefinite, got an eigenvalue {least:.3g}.")


def density_matrix(name: str, value: Any, dim: int | None = None, stack: bool = False) -> Any:
    matrix = arrays.square_matrix(name, value, dim, stack=stack)
    check_semidefinite(f"{name}, a density matrix,", matrix)
    if not is_traced(matrix):
        traces = np.linalg.trace(arrays.in_double(matrix)).real.ravel()
        if (wrong := traces[abs(traces - 1) > tolerance_of(matrix.dtype)]).size:
            raise ValueError(f"{name} must be a density matrix, with trace 1; got {wrong[0]:.6g}.")
    return matrix


def state_dtype(dtype: DTypeLike, allowed: Sequence[str]) -> np.dtype:
    dtype = jnp.result_type(dtype) if dtype is float or dtype is complex else np.dtype(dtype)
    if _name_of(dtype) not in allowed:
        raise TypeError(f"The state's dtype must be one of {', '.join(allowed)}; got {dtype}.")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(
            f"A {dtype} state needs JAX's double precision, which is off: call "
            "jax.config.update('jax_enable_x64', True) first."
        )
    return dtype


@functools.cache  # NumPy builds the name anew each time, which shows in a small round
def _name_of(dtype: np.dtype) -> str:
    return dtype.name
