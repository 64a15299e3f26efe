"""Hermitian losses, dense or low-rank: reading them, checking them, and polynomials of them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import LEAST_TOLERANCE, epsilon, real_dtype, tolerance_of
from matrix_online._backend.pytree import STATIC, Pytree
from matrix_online._backend.transforms import is_traced
from matrix_online._core.faults import Fault, first_fault
from matrix_online._core.fields import Interval
from matrix_online._inputs import arguments, containers
from matrix_online._inputs.arrays import as_array, as_floats, check_shape, shaped
from matrix_online._linalg import arrays
from matrix_online._linalg.arrays import adjoint, matmul, scale, shift
from matrix_online._linalg.chebyshev import in_unit_range


@dataclasses.dataclass(frozen=True, eq=False)
class LowRank(Pytree):
    """The loss `shift * I + scale * factor @ factor^H`, without the matrix.

    With `method="eigh"` or `"matmul"`, its check, square and logarithm cost O(d^2 k), not O(d^3).
    The native kernel forms the matrix first.

    Args:
        factor: `(dim, k)`, or `(T, dim, k)` for a stream. It is the only leaf.
        scale: A Python number, the same for every round.
        shift: Likewise. It is an eigenvalue of the loss, so it must lie in the loss range.

    Examples:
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
        factor = as_array("factor", self.factor)
        if factor.ndim < 2:
            check_shape("factor (for one vector x, pass x[:, None])", factor, ("dim", "k"))
        if is_traced(self.scale, self.shift):
            raise TypeError("scale and shift are static: fold a traced scale into the factor.")
        numbers = {name: arguments.number(name, getattr(self, name)) for name in ("scale", "shift")}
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

    def regret_and_square(self, paid: Array) -> tuple[Array, Array]:
        """R = paid I - L, and R^2."""
        regret = shift(-self.core, paid)
        return self.expand(regret), self.expand(arrays.square_product(regret, regret))


class Units(NamedTuple):
    """A learner with a loss range sees (L - origin I) / width.

    The origin is the point of the range nearest to 0, so the map loses no digits of a loss that is
    far smaller than its range. No play depends on the origin.
    """

    origin: Array
    width: Array
    bottom: Array  # a mapped loss has its eigenvalues in [bottom, bottom + 1]
    reach: Array  # the size of the larger end of the range, in widths

    @classmethod
    def of(cls, loss_range: Interval | None, dtype: DTypeLike) -> "Units":
        low, high = (jnp.asarray(end, real_dtype(dtype)) for end in loss_range or (0, 1))
        origin, width = jnp.clip(jnp.zeros_like(low), low, high), high - low
        return cls(origin, width, (low - origin) / width, jnp.maximum(-low, high) / width)

    def tolerance(self, given: np.dtype) -> Array:
        """How far rounding may take a loss of that dtype outside the range, in widths."""
        eps = max(epsilon(given), epsilon(self.reach.dtype))
        return jnp.maximum(LEAST_TOLERANCE, 4 * eps * self.reach)


def check_range(loss_range: Interval | None, dtype: np.dtype) -> None:
    """The width of a range, and its reciprocal, must be normal numbers of the dtype."""
    if loss_range is not None and all(isinstance(end, float) for end in loss_range):
        _check_ends(*loss_range, dtype)


@functools.lru_cache
def _check_ends(low: float, high: float, dtype: np.dtype) -> None:
    real = np.finfo(dtype)
    with np.errstate(all="ignore"):
        width = real.dtype.type(high) - real.dtype.type(low)
    if not real.tiny <= width <= 1 / real.tiny:
        flaw = "too narrow, or too far from 0," if width < 1 else "too wide"
        raise ValueError(
            f"loss_range {low, high} is {flaw} for a {dtype} state. Shift or scale the losses, "
            "use double precision, or use AdaHedge, which needs no range."
        )


def parse_loss(name: str, losses: Any, leading: tuple[str, ...], dim: int) -> Any:
    if leading and isinstance(losses, list | tuple):
        if not losses:
            return np.zeros((0, dim, dim))
        if isinstance(losses[0], LowRank):
            losses = _stack(name, losses)
    if isinstance(losses, LowRank):
        check_shape(f"{name}.factor", losses.factor, (*leading, dim, "k"))
        return losses
    return shaped(name, losses, (*leading, dim, dim))


def _stack(name: str, losses: Any) -> LowRank:
    forms = {(loss.scale, loss.shift) if isinstance(loss, LowRank) else None for loss in losses}
    if len(forms) > 1:
        raise ValueError(f"A list of LowRank {name} must share one scale and one shift.")
    return LowRank([loss.factor for loss in losses], losses[0].scale, losses[0].shift)


def stage_unbounded(losses: Any, dtype: np.dtype) -> Any:
    """Stages losses for a learner with no range, which takes its scale from them.

    A loss too small for single precision would arrive as 0, without a word. It is raised to a size
    that just fits. The learner then refuses a stream of such losses by name, and beside larger
    losses it still counts for nothing.
    """
    losses = jax.tree.map(as_floats, losses)
    if not isinstance(losses, np.ndarray) or epsilon(losses.dtype) >= epsilon(dtype):
        return losses
    narrow: Any = np.dtype(np.complex64 if losses.dtype.kind == "c" else np.float32)
    try:
        with np.errstate(all="ignore", under="raise"):
            return containers.private_copy(losses, narrow)
    except FloatingPointError:
        tiny, sizes = float(np.finfo(narrow).tiny), np.abs(losses).max((-2, -1), keepdims=True)
        with np.errstate(all="ignore"):
            vanishes = (sizes > 0) & (sizes < tiny)
            return np.where(vanishes, losses / sizes * (1024 * tiny), losses).astype(narrow)


def as_matrix(loss: Any, dtype: np.dtype) -> Array:
    if not isinstance(loss, LowRank):
        return loss.astype(dtype)
    factor = loss.factor.astype(dtype)
    return shift(loss.scale * matmul(factor, adjoint(factor)), loss.shift)


def screen_loss(loss: Any, dtype: np.dtype, units: Units | None) -> tuple[Loss, Array]:
    """The loss in the learner's units, or 0 if invalid; and its fault. None allows any range."""
    given = loss.factor if isinstance(loss, LowRank) else loss
    if isinstance(loss, LowRank) and 0 < given.shape[1] < given.shape[0]:
        factor = _finite_or_zero(given.astype(dtype))
        # The eigenvalues of L are those of this Gram form; a column of zeros adds `shift`.
        padded = LowRank(jnp.pad(adjoint(factor), ((0, 1), (0, 0))), loss.scale, loss.shift)
        gram, fault = _screen_matrix(as_matrix(padded, dtype), given.dtype, units)
        fault = first_fault(
            (jnp.isfinite(given.astype(dtype)).all(), Fault.NOT_FINITE), (fault == 0, fault)
        )
        width = 1 if units is None else units.width
        identity = jnp.eye(len(gram) - 1, dtype=dtype)
        core = jnp.block(
            [
                [gram[:-1, :-1], scale(loss.scale / width, identity)],
                [0 * identity, gram[-1, -1] * identity],
            ]
        )
        return Loss(jnp.where(fault == 0, core, 0), jnp.where(fault == 0, factor, 0)), fault
    matrix, fault = _screen_matrix(as_matrix(loss, dtype), given.dtype, units)
    return Loss(matrix), fault


def _finite_or_zero(a: Array) -> Array:
    return jnp.where(jnp.isfinite(a), a, 0)


def _screen_matrix(matrix: Array, given: np.dtype, units: Units | None) -> tuple[Array, Array]:
    finite = jnp.isfinite(matrix).all()
    matrix = _finite_or_zero(matrix)
    if units is None:
        tolerance = tolerance_of(given, matrix.dtype) * jnp.abs(matrix).max()
    else:
        matrix = scale(1 / units.width, shift(matrix, -units.origin))
        tolerance = units.tolerance(given)
    tests = [(finite, Fault.NOT_FINITE), (is_hermitian(matrix, tolerance), Fault.NOT_HERMITIAN)]
    matrix = arrays.hermitian_part(matrix)
    if units is not None:
        tests.append((in_unit_range(shift(matrix, -units.bottom), tolerance), Fault.OUT_OF_RANGE))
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
