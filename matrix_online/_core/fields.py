"""The arguments of learners. Each function here makes a dataclass field that checks its value.

Sizes and flags are static. Numbers and matrices are leaves, so they may be traced.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend import kernel
from matrix_online._backend.transforms import is_traced
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import in_double, shaped
from matrix_online._inputs.functions import Held, UserFunction, check_callable

Scalar: TypeAlias = float | Array
Matrix: TypeAlias = np.ndarray | Array
Interval: TypeAlias = tuple[Scalar, Scalar]

# (the argument's name, its value, the learner with its earlier fields checked) -> the value to keep
Converter = Callable[[str, Any, Any], Any]
REQUIRED: Any = dataclasses.MISSING

MOST_DIM = 2**14  # one matrix then takes 1 GiB in float32, and a round many minutes


def converted(
    convert: Converter,
    default: Any = REQUIRED,
    *,
    static: bool = False,
    fits: Callable[[Any], Any] | None = None,
) -> Any:
    """A field of any other kind. `fits` repeats the check on the device, for a traced value."""
    metadata = {"convert": convert, "static": static, "fits": fits}
    return dataclasses.field(default=default, metadata=metadata)


def all_fit(learner: Any) -> Array:
    """Whether each argument is valid. The constructor could not check those that were traced."""
    tests = [
        field.metadata["fits"](value)
        for field in dataclasses.fields(learner)
        if field.metadata.get("fits") and (value := vars(learner)[field.name]) is not None
    ]
    return jnp.array(tests, bool).all()


def _checked(check: Callable[[str, Any], Any], default: Any, **options: Any) -> Any:
    """A default of None makes the argument optional."""

    def convert(name: str, value: Any, _: Any) -> Any:
        return None if value is None and default is None else check(name, value)

    return converted(convert, default, **options)


def dim(most: int = MOST_DIM) -> Any:
    return _checked(lambda name, x: arguments.dimension(name, x, most), REQUIRED, static=True)


def integer(default: Any = REQUIRED, *, low: int, high: float = math.inf) -> Any:
    return _checked(lambda name, x: arguments.integer(name, x, low, high), default, static=True)


def flag(default: bool) -> Any:
    return _checked(arguments.flag, default, static=True)


def method(options: Sequence[str]) -> Any:
    def check(name: str, value: Any) -> str:
        arguments.choice(name, value, options)
        if value == "native":
            kernel.require()
        return value

    return _checked(check, "auto", static=True)


def function(of: str, default: Any = REQUIRED) -> Any:
    def check(name: str, value: Any) -> Any:
        check_callable(name, value, of)
        return value if isinstance(value, Held | UserFunction) else Held(value)

    return _checked(check, default)


def fraction(default: float | None) -> Any:
    """A number in (0, 1]."""
    return _checked(arguments.fraction, default, fits=lambda x: (x > 0) & (x <= 1))


def is_positive(x: Any) -> Any:
    return (x > 0) & (x < math.inf)


def positive(default: Any = REQUIRED) -> Any:
    return _checked(arguments.positive, default, fits=is_positive)


def horizon() -> Any:
    return _checked(
        lambda _, value: arguments.horizon(value), None, fits=lambda x: is_positive(x) & (x >= 1)
    )


def prior() -> Any:
    """A density matrix of the learner's size, or None."""

    def convert(name: str, value: Any, learner: Any) -> Matrix | None:
        if value is None:
            return None
        matrix = arguments.density_matrix(name, value, learner.dim)
        return matrix if is_traced(matrix) else in_double(matrix)

    return converted(convert, None)


def loss_range() -> Any:
    def check(name: str, value: Any) -> Interval:
        ends = shaped(name, value, (2,))
        low, high = (arguments.number(name, end) for end in ends)
        if not is_traced(ends) and low >= high:
            raise ValueError(f"{name} must be (low, high) with low < high, got {low, high}.")
        return low, high

    return _checked(check, (0, 1), fits=lambda ends: is_positive(ends[1] - ends[0]))
