"""The functions that a user hands to a run: an adversary, a `record` or a `loss_fn`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from matrix_online._backend.pytree import STATIC, Pytree
from matrix_online._inputs.arrays import for_device


@dataclasses.dataclass(frozen=True, eq=False)
class UserFunction(Pytree):
    """Any callable, as an argument of `jit`.

    If it is a pytree, as `jax.tree_util.Partial` is, its arrays and floats are traced, so new
    values need no new program. All else about it is static.
    """

    traced: tuple[Any, ...]  # the leaves of the callable, with None for each static one
    static: tuple[Any, ...] = dataclasses.field(metadata=STATIC)  # the other way round
    structure: Any = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "UserFunction":
        leaves, structure = jax.tree.flatten(function)
        traced = tuple(_as_argument(leaf) if _is_numeric(leaf) else None for leaf in leaves)
        static = tuple(None if _is_numeric(leaf) else leaf for leaf in leaves)
        return cls(traced, static, structure) if _is_hashable(static) else cls.opaque(function)

    @classmethod
    def opaque(cls, function: Callable[..., Any]) -> "UserFunction":
        """Wholly static. What cannot be hashed may have changed, so it is compiled each time."""
        key = function if _is_hashable(function) else functools.partial(function)
        return cls((None,), (key,), jax.tree.structure(0))

    def __call__(self, *args: Any) -> Any:
        leaves = (b if a is None else a for a, b in zip(self.traced, self.static, strict=True))
        return self.structure.unflatten(leaves)(*args)


class Probe(NamedTuple):
    """What one trace of a user's function shows."""

    function: UserFunction
    program: ClosedJaxpr
    result: Any  # shapes and dtypes

    def inputs(self) -> Any:
        """The arrays that the function holds or closes over. Some may be tracers."""
        return self.function, self.program.consts


def check_callable(name: str, function: Any, of: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function of {of}, got {function!r}.")


def probe(function: Callable[..., Any], call: Callable[..., Any], *args: Any) -> Probe:
    """Traces `call(function, *args)`. JAX caches the trace as long as `call` is the same object."""

    def trace(held: UserFunction) -> Probe:
        return Probe(held, *jax.make_jaxpr(call, return_shape=True)(held, *args))

    held = UserFunction.of(function)
    try:
        return trace(held)
    except Exception:
        if not jax.tree.leaves(held):
            raise
    # It may need its own arguments in Python, as for an `if`. Any other error comes again.
    return trace(UserFunction.opaque(function))


def _is_numeric(leaf: Any) -> bool:
    """Python integers and booleans stay static: they are often sizes and flags."""
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, jax.Array | float | complex | np.inexact)


def _as_argument(leaf: Any) -> Any:
    return for_device(leaf) if isinstance(leaf, np.ndarray) else leaf


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
