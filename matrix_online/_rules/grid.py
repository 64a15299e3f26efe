"""The learning rates that Squint and iProd mix over."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from matrix_online._backend.pytree import Pytree
from matrix_online._backend.transforms import is_traced
from matrix_online._core import fields
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_floats, in_double, shaped

_MOST_RATES = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Grid(Pytree):
    """Learning rates, and a prior over them. A round costs one Gibbs state for each rate.

    Args:
        rates: 1 to 64 numbers in (0, 1/2].
        masses: A positive number for each rate. They are normalised, and equal by default.

    Examples:
        >>> import matrix_online as mo
        >>> mo.Grid([0.5, 0.25], [3, 1]).masses
        array([0.75, 0.25])
    """

    rates: Any
    masses: Any = None

    def __post_init__(self) -> None:
        rates = _vector("rates", self.rates, "K")
        arguments.integer("The number of rates", len(rates), 1, _MOST_RATES)
        if not is_traced(rates) and not np.all((rates > 0) & (rates <= 0.5)):
            raise ValueError(f"rates must lie in (0, 1/2], got {rates}.")
        masses = np.ones(len(rates)) if self.masses is None else self.masses
        masses = _vector("masses", masses, len(rates))
        if not is_traced(masses) and not np.all((masses > 0) & np.isfinite(masses)):
            raise ValueError(f"masses must be positive and finite, got {masses}.")
        self._set(rates=rates, masses=_normalised(masses))

    @classmethod
    def anytime(cls, size: int = 12) -> "Grid":
        """The default: rates 2^-i with masses proportional to 1 / (i (i + 1)), i = 1..size.

        Examples:
            >>> import matrix_online as mo
            >>> mo.Grid.anytime(3).rates
            array([0.5  , 0.25 , 0.125])
        """
        i = np.arange(1, arguments.integer("size", size, 1, _MOST_RATES) + 1)
        return cls(0.5**i, 1 / (i * (i + 1)))

    @classmethod
    def for_horizon(cls, T: int) -> "Grid":
        """The shortest grid of the default kind that covers T rounds.

        Examples:
            >>> import matrix_online as mo
            >>> len(mo.Grid.for_horizon(10_000).rates)
            7
        """
        rounds = arguments.number("T", T, "at least 1", lambda x: x >= 1)
        return cls.anytime(max(2, math.ceil(math.log2(rounds) / 2)))


def grid_field(default: Callable[[], Grid] = Grid.anytime) -> Any:
    """A learner's field for a `Grid`. None stands for `default()`."""

    def convert(name: str, value: Any, _: Any) -> Grid:
        if value is not None and not isinstance(value, Grid):
            raise TypeError(f"{name} must be a Grid or None, got {value!r}: use Grid(rates).")
        return default() if value is None else value

    return fields.converted(convert, None, fits=_fits)


def _fits(grid: Grid) -> Any:
    """A rate or mass may have rounded to 0 in single precision."""
    return ((grid.rates >= 0) & (grid.rates <= 0.5) & (grid.masses >= 0)).all()


def _normalised(masses: Any) -> Any:
    """Scales by a power of two first, which is exact, so that the sum cannot overflow."""
    xp: Any = jnp if is_traced(masses) else np
    scaled = xp.ldexp(masses, -xp.frexp(masses.max())[1])
    shares = scaled / scaled.sum()
    if xp is np and not shares.all():
        raise ValueError(
            f"masses differ too much in scale: beside the largest of {masses}, one rounds to 0. "
            "Leave its rate out."
        )
    return shares


def _vector(name: str, value: Any, length: int | str) -> Any:
    array = shaped(name, value, (length,), real=True)
    return as_floats(array) if is_traced(array) else in_double(array)
