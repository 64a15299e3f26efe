"""Hermitian losses, dense or low-rank: reading them, checking them, and polynomials of them."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._core import checks
from matrix_online._core.faults import Fault, first_fault
from matrix_online._core.pytree import STATIC, Pytree
from matrix_online._linalg import arrays
from matrix_online._linalg.arrays import adjoint, epsilon, matmul, scale, shift
from matrix_online._linalg.chebyshev import in_unit_range


@dataclasses.dataclass(frozen=True, eq=False)
class LowRank(Pytree):
    """The loss `shift * I + scale * factor @ factor^H`, without the matrix.

    Its check, square and logarithm cost O(d^2 k), not O(d^3).

    Args:
        factor: `(dim, k)`, or `(T, dim, k)` for a stream. It is the only leaf.
        scale: A Python number, the same for every round.
        shift: Likewise. It is an eigenvalue of the loss, so it must lie in the loss range.

    Example:
        >>> import matrix_online as mo
        >>> x = [[0.6], [0.8]]
        >>> learner = mo.Hedge(2, learning_rate=1.0)
        >>> state, W = learner.step(learner.init(), mo.LowRank(x, scale=-1, shift=1))  # I - xx^T
        >>> print(f"{W[1, 1]:.4f}")
        0.5647
    """

    factor: Any
    scale: float = dataclasses.field(default=1.0, metadata=STATIC)
    shift: float = dataclasses.field(default=0.0, metadata=STATIC)

    def __post_init__(self) -> None:
        factor = checks.as_array("factor", self.factor)
        if factor.ndim < 2:
            checks.check_shape("factor (for one vector x, pass x[:, None])", factor, ("dim", "k"))
        if checks.is_traced(self.scale, self.shift):
            raise TypeError("scale and shift are static: fold a traced scale into the factor.")
        numbers = {name: checks.number(name, getattr(self, name)) for name in ("scale", "shift")}
        self._set(factor=factor, **numbers)


class Loss(NamedTuple):
    """A screened loss L. A polynomial p of L is `expand(p(core))`.

    For a dense loss the core is L. For L = aI + b F F^H it is the small matrix
    [[aI + b F^H F, bI], [0, aI]]: p of that holds p(a) at the bottom right, and at the top right
    the M with p(L) = p(a) I + F M F^H.
    """

    core: Array
    factor: Array | None = None

    def expand(self, polynomial: Array) -> Array:
        if self.factor is None:
            return polynomial
        rank = self.factor.shape[-1]
        left, right = self.factor, matmul(polynomial[:rank, rank:], adjoint(self.factor))
        if rank == 1:  # XLA would fuse an outer product into each reader, which is slower
            left, right = jnp.pad(left, ((0, 0), (0, 1))), jnp.pad(right, ((0, 1), (0, 0)))
        return shift(matmul(left, right), polynomial[-1, -1])

    def matrix(self) -> Array:
        return self.expand(self.core)


def parse_loss(name: str, losses: Any, leading: tuple[str, ...], dim: int) -> Any:
    if leading and isinstance(losses, list | tuple):
        if not losses:
            return np.zeros((0, dim, dim))
        if isinstance(losses[0], LowRank):
            losses = _stack(name, losses)
    if isinstance(losses, LowRank):
        checks.check_shape(f"{name}.factor", losses.factor, (*leading, dim, "k"))
        return losses
    return checks.shaped(name, losses, (*leading, dim, dim))


def _stack(name: str, losses: Any) -> LowRank:
    forms = {(loss.scale, loss.shift) if isinstance(loss, LowRank) else None for loss in losses}
    if len(forms) > 1:
        raise ValueError(f"A list of LowRank {name} must share one scale and one shift.")
    return LowRank([loss.factor for loss in losses], losses[0].scale, losses[0].shift)


def as_matrix(loss: Any, dtype: np.dtype) -> Array:
    if not isinstance(loss, LowRank):
        return loss.astype(dtype)
    factor = loss.factor.astype(dtype)
    return shift(loss.scale * matmul(factor, adjoint(factor)), loss.shift)


def screen_loss(
    loss: Any, dtype: np.dtype, loss_range: tuple[Array, Array] | None
) -> tuple[Loss, Array]:
    """The loss, mapped from its range to [0, 1] if it has one, or 0 if invalid; and its fault."""
    given = loss.factor if isinstance(loss, LowRank) else loss
    if isinstance(loss, LowRank) and 0 < given.shape[1] < given.shape[0]:
        factor = _finite_or_zero(given.astype(dtype))
        # The eigenvalues of L are those of this Gram form; a column of zeros adds `shift`.
        padded = LowRank(jnp.pad(adjoint(factor), ((0, 1), (0, 0))), loss.scale, loss.shift)
        gram, fault = _screen_matrix(as_matrix(padded, dtype), given.dtype, loss_range)
        fault = first_fault(
            (jnp.isfinite(given.astype(dtype)).all(), Fault.NOT_FINITE), (fault == 0, fault)
        )
        width = 1 if loss_range is None else loss_range[1] - loss_range[0]
        identity = jnp.eye(len(gram) - 1, dtype=dtype)
        core = jnp.block(
            [
                [gram[:-1, :-1], scale(loss.scale / width, identity)],
                [0 * identity, gram[-1, -1] * identity],
            ]
        )
        return Loss(jnp.where(fault == 0, core, 0), jnp.where(fault == 0, factor, 0)), fault
    matrix, fault = _screen_matrix(as_matrix(loss, dtype), given.dtype, loss_range)
    return Loss(matrix), fault


def _finite_or_zero(a: Array) -> Array:
    return jnp.where(jnp.isfinite(a), a, 0)


def _screen_matrix(
    matrix: Array, given: np.dtype, loss_range: tuple[Array, Array] | None
) -> tuple[Array, Array]:
    finite = jnp.isfinite(matrix).all()
    matrix = _finite_or_zero(matrix)
    if loss_range is None:
        tolerance = checks.rounding(given, matrix.dtype) * jnp.abs(matrix).max()
    else:
        low, high = loss_range
        matrix = scale(1 / (high - low), shift(matrix, -low))
        offset = jnp.maximum(jnp.abs(low), jnp.abs(high)) / (high - low)
        eps = max(epsilon(given), epsilon(matrix.dtype))
        tolerance = jnp.maximum(checks.LEAST_TOLERANCE, 4 * eps * offset)
    tests = [(finite, Fault.NOT_FINITE), (is_hermitian(matrix, tolerance), Fault.NOT_HERMITIAN)]
    matrix = arrays.hermitian_part(matrix)
    if loss_range is not None:
        tests.append((in_unit_range(matrix, tolerance), Fault.OUT_OF_RANGE))
    fault = first_fault(*tests)
    return jnp.where(fault == 0, matrix, 0), fault


def is_hermitian(matrix: Array, tolerance: Array) -> Array:
    return (jnp.abs(matrix - adjoint(matrix)) <= tolerance).all()


def expected_loss(play: Array, loss: Array) -> Array:
    """tr(WL). With the mean eigenvalue split off, rounding in tr W cannot bias a long sum."""
    return arrays.trace(loss) / loss.shape[-1] + arrays.inner(play, arrays.centre(loss))


def regret_of(play: Array, loss: Array) -> Array:
    """tr(WL) I - L. A large multiple of I in L leaves no rounding behind."""
    centred = arrays.centre(loss)
    return shift(-centred, arrays.inner(play, centred))
