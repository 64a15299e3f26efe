"""Minimising a convex function over density matrices, with a certified gap."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.extend.core import ClosedJaxpr
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.transforms import is_traced, varying_like
from matrix_online._core.state import State
from matrix_online._inputs import arguments
from matrix_online._inputs.gradients import uses_complex, value_and_gradient
from matrix_online._linalg.arrays import centre, scale, unit_trace
from matrix_online._minimize.bracket import Bracket, Tangent
from matrix_online.density._optimistic import Optimistic

# A step is halved while f is not finite at its end. At this share of a full step we give up.
_LEAST_STRIDE = 2.0**-20


class Minimum(NamedTuple):
    """What `minimize` found."""

    play: Array
    value: Array
    gap: Array
    steps: Array
    converged: Array


class Search(NamedTuple):
    """What one step hands to the next."""

    state: State  # the learner's; its play is W
    bracket: Bracket  # its last point is X
    total_weight: Array  # of the plays that X is the mean of
    stride: Array  # the share of a full step to try next
    unit: Array  # the learner sees gradients in this unit, so that its sums cannot overflow
    steps: Array


def minimize(
    f: Callable[[Array], Any],
    dim: int,
    *,
    tolerance: Any = 1e-4,
    max_steps: int = 1000,
    dtype: DTypeLike | None = None,
) -> Minimum:
    """The density matrix at which a convex f is least, and a certificate of how close it is.

    Step t takes the gradient G of f at X, the mean of `Optimistic`'s plays with weights 1, .., t.
    The learner gets the loss t G and the hint (t + 1) G. There is no step size. The tangent planes
    of f give a lower bound on its minimum, which needs only that f is convex. If the gradient is
    Lipschitz, the gap falls like 1 / t^2. A step costs one gradient and four eigendecompositions.

    The gap includes an allowance for rounding, of about 8 eps (|f| + |G|). If that is above
    `tolerance`, the search ends near the allowance, with a warning. Where f or its gradient is not
    finite, the step is halved. If no point is found where both are finite, that is an error; under
    a trace, the gap is infinite.

    Each call compiles anew. To solve many problems, put the call under `jax.jit` or `jax.vmap`.

    Args:
        f: `f(W) -> real number`, a convex function that JAX can differentiate.
        dim: The size d of the matrices, at least 2.
        tolerance: The search stops once the gap is at most this. It is in the units of f.
        max_steps: The most evaluations of f and its gradient.
        dtype: That of W. None is JAX's default precision, and complex if f uses complex numbers.

    Returns:
        A named tuple: `play`, the best density matrix found; `value`, f there; `gap`, at least
        `value` less the minimum of f; `steps`, the number of evaluations; and `converged`, whether
        `gap <= tolerance`.

    Examples:
        >>> import jax.numpy as jnp, matrix_online as mo
        >>> counts = jnp.array([0.75, 0.25])
        >>> result = mo.minimize(lambda W: -counts @ jnp.log(jnp.diag(W)), 2)
        >>> print(f"{result.play[0, 0]:.2f}, {result.value:.3f}, {result.converged}")
        0.75, 0.562, True
    """
    if not callable(f):
        raise TypeError(f"f must be a function of a density matrix, got {f!r}.")
    learner = Optimistic(dim)
    tolerance = arguments.number(
        "tolerance", tolerance, "finite and not negative", lambda x: x >= 0
    )
    max_steps = arguments.integer("max_steps", max_steps, 1, np.iinfo(np.int32).max)
    if dtype is None:
        dtype = complex if uses_complex(_trace(f, learner.dim, float).jaxpr) else float
    start = _first_search(learner.init(dtype))
    traced = [c for c in _trace(f, learner.dim, start.state.play.dtype).consts if is_traced(c)]
    tolerance = jnp.asarray(tolerance, start.stride.dtype)

    def goes_on(search: Search) -> Array:
        gap, allowance = search.bracket.gap, search.bracket.allowance
        at_rounding = (allowance > tolerance) & (gap <= 2 * allowance)
        can_move = (search.steps < max_steps) & (search.stride > _LEAST_STRIDE)
        return (gap > tolerance) & ~at_rounding & can_move

    step = functools.partial(_step, f, learner)
    end = lax.while_loop(goes_on, step, varying_like(start, tolerance, traced))
    best, gap = end.bracket.best, end.bracket.gap
    if not is_traced(end):
        _explain_failure(end.bracket, tolerance)
    return Minimum(best.point, best.value, gap, end.steps, gap <= tolerance)


@jax.jit
def _first_search(state: State) -> Search:
    dim, real = len(state.play), real_dtype(state.play.dtype)
    # The first step goes all the way to I/d, unless it is halved. Gradients through `eigh` are NaN
    # at tied eigenvalues, so it sets out from a point that has none.
    untied = unit_trace(jnp.diag(jnp.linspace(1, 2, dim, dtype=real)).astype(state.play.dtype))
    zero, one = jnp.zeros((), real), jnp.ones((), real)
    return Search(state, Bracket.empty(untied), zero, one, one, jnp.int32(0))


def _step(f: Callable[[Array], Any], learner: Optimistic, old: Search) -> Search:
    is_first = old.total_weight == 0
    t = old.state.rounds.astype(old.stride.dtype) + 1
    weight = jnp.where(is_first, 1, old.stride * t)
    share = weight / (old.total_weight + weight)  # 2 / (t + 1), if no step was halved
    X, W = old.bracket.last.point, old.state.play
    X = unit_trace(X + scale(jnp.where(is_first, old.stride, share), W - X))
    tangent = Tangent.of(X, *value_and_gradient("f", f, X))

    size = jnp.abs(tangent.gradient).max()
    unit = jnp.where(is_first & (size > 0), size, old.unit)
    G = centre(tangent.gradient / unit.astype(X.dtype))
    stride = jnp.minimum(2 * old.stride, 1)
    state, _ = learner.step(old.state, scale(weight, G), scale(stride * (t + 1), G))
    bracket = old.bracket.with_tangent(tangent, share)
    new = Search(state, bracket, old.total_weight + weight, stride, unit, old.steps)
    halved = old._replace(stride=old.stride / 2)
    return optax.tree.where(tangent.is_finite, new, halved)._replace(steps=old.steps + 1)


def _trace(f: Callable[[Array], Any], dim: int, dtype: DTypeLike) -> ClosedJaxpr:
    W = jax.ShapeDtypeStruct((dim, dim), jnp.result_type(dtype))
    # A new function each time: JAX's cache would keep what f closed over in an earlier call.
    with jax.numpy_dtype_promotion("standard"):
        return jax.make_jaxpr(lambda W: f(W))(W)


def _explain_failure(bracket: Bracket, tolerance: Array) -> None:
    if np.isinf(bracket.best.value):
        raise ValueError(
            "f or its gradient is not finite at I/d, where the search starts, nor near it. Look "
            "for NaN in the data, and for a logarithm or root of 0, as in 0 * log(0)."
        )
    if 0 < tolerance < bracket.allowance:
        cause = (
            "f is not convex, or loses digits as it is computed"
            if bracket.noise > bracket.best.rounding
            else f"f and its gradient are too large for that in {bracket.best.point.dtype}"
        )
        warnings.warn(
            f"minimize cannot certify a gap under {bracket.allowance:.2g}, and tolerance is "
            f"{tolerance:.2g}: {cause}. Raise tolerance, or use double precision.",
            RuntimeWarning,
            stacklevel=3,
        )
