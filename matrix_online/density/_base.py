"""What the density learners share: losses, the prior, the regret, and the comparator."""

import abc
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from matrix_online._core import checks
from matrix_online._core.learner import Learner, State
from matrix_online._core.pytree import STATIC
from matrix_online._linalg import gibbs, spectral, tuning
from matrix_online._linalg.arrays import inner, real_dtype, unit_trace
from matrix_online._linalg.sums import running_sums
from matrix_online.density._functions import negative_entropy
from matrix_online.density._losses import Loss, parse_loss, regret_of, screen_loss


@dataclasses.dataclass(frozen=True, eq=False)
class DensityLearner(Learner):
    """The private state of a subclass has `regret`, the `Sum` S of the regret matrices."""

    @abc.abstractmethod
    def _guarantee(self, state: State, comparator: Array, divergence: Array) -> Array:
        """The bound for losses in [0, 1], given the comparator's relative entropy to the prior."""

    def _parse(self, name: str, losses: Any, leading: tuple[str, ...]) -> Any:
        return parse_loss(name, losses, leading, self.dim)

    def _screen(self, loss: Any, dtype: np.dtype) -> tuple[Loss, Array]:
        return screen_loss(loss, dtype, self._range(dtype))

    def _range(self, dtype: DTypeLike) -> tuple[Array, Array] | None:
        return None

    def _width(self, dtype: DTypeLike) -> Array | float:
        return 1.0

    def _log_prior(self, state: State) -> Array:
        return uniform(self.dim, state.play.dtype)[1]

    def _parallel_platforms(self) -> list[str]:
        return [name for name, row in tuning.MEASURED.items() if self.dim <= row.parallel_pass]

    def _read_comparator(self, comparator: Any) -> Any:
        return checks.density_matrix("comparator", comparator, self.dim)

    @jax.jit
    def _regret(self, state: State, comparator: Array | None) -> Array:
        total = state.private.regret.total
        if comparator is None:
            regret = spectral.decompose(total).values[-1]
        else:
            regret = pairing(comparator, total)
        return regret * self._width(total.dtype)

    @jax.jit
    def _bound(self, state: State, comparator: Array | None) -> Array:
        comparator, weights, shortfall = resolve_comparator(state, comparator)
        divergence = negative_entropy(weights) - pairing(comparator, self._log_prior(state))
        guarantee = self._guarantee(state, comparator, jnp.maximum(divergence, 0))
        return (guarantee + shortfall) * self._width(state.play.dtype)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class HasRange(DensityLearner):
    """Losses come in `loss_range`; the state holds them mapped to [0, 1]."""

    loss_range: Any = (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        ends = checks.shaped("loss_range", self.loss_range, (2,))
        low, high = (checks.number("loss_range", end) for end in ends)
        if not checks.is_traced(ends) and low >= high:
            raise ValueError(f"loss_range must be (low, high) with low < high, got {low, high}.")
        self._set(loss_range=(low, high))

    def _range(self, dtype: DTypeLike) -> tuple[Array, Array]:
        low, high = (jnp.asarray(end, real_dtype(dtype)) for end in self.loss_range)
        return low, high

    def _width(self, dtype: DTypeLike) -> Array:
        low, high = self._range(dtype)
        return high - low

    def _in_callers_units(self, paid: Array) -> Array:
        return self._range(paid.dtype)[0] + self._width(paid.dtype) * paid


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class HasPrior(DensityLearner):
    """The private state has `log_prior`, so that a round need not decompose the prior."""

    prior: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior is not None:
            prior = checks.density_matrix("prior", self.prior, self.dim, definite=True)
            self._set(prior=prior if checks.is_traced(prior) else checks.in_double(prior))

    def _prior_and_log(self, dtype: np.dtype) -> tuple[Array, Array]:
        if self.prior is None:
            return uniform(self.dim, dtype)
        checks.check_castable("prior", self.prior, dtype)
        prior = unit_trace(self.prior.astype(dtype))
        values, vectors = spectral.decompose(prior)
        # Rounding can take a tiny eigenvalue to 0 or below; `abs` keeps it of the same order.
        floor = jnp.finfo(dtype).tiny
        spectrum = spectral.Spectrum(jnp.maximum(jnp.abs(values), floor), vectors)
        return prior, spectral.logarithm(prior, spectrum)

    def _log_prior(self, state: State) -> Array:
        return state.private.log_prior


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class HasMethod(DensityLearner):
    method: gibbs.Method = dataclasses.field(default="auto", metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("method", self.method, gibbs.METHODS)


def uniform(dim: int, dtype: DTypeLike) -> tuple[Array, Array]:
    """I / d and its logarithm."""
    identity = jnp.eye(dim, dtype=dtype)
    return identity / dim, -math.log(dim) * identity


def pairing(comparator: Array, matrix: Array) -> Array:
    """tr(XA) in the precision of A. The comparator may be complex where A is real."""
    if not jnp.iscomplexobj(matrix):
        comparator = comparator.real
    return inner(comparator.astype(matrix.dtype), matrix)


def resolve_comparator(state: State, comparator: Array | None) -> tuple[Array, Array, Array]:
    """The comparator, its eigenvalues, and how much more regret the best play has if None.

    None is uniform on the top eigenspace of S, so no choice of basis matters.
    """
    total = state.private.regret.total
    real = real_dtype(total.dtype)
    if comparator is not None:
        wide = np.promote_types(real, np.complex64) if jnp.iscomplexobj(comparator) else real
        weights = spectral.decompose(comparator.astype(wide)).values.astype(real)
        return comparator, weights, jnp.zeros((), real)
    spectrum = spectral.decompose(total)
    weights = spectral.top_shares(spectrum.values, 1)
    shortfall = (weights * (spectrum.values[-1] - spectrum.values)).sum()
    return spectral.top_projector(total, spectrum, 1), weights, shortfall


def provisional_sums(state: State, losses: Loss) -> tuple[Array, Array, Array]:
    """For a block: each loss, each regret matrix if the play stood still, and S after each round.

    The true S differs from that by a multiple of I, so it has the same eigenvectors.
    """
    matrices = jax.vmap(Loss.matrix)(losses)
    regrets = jax.vmap(regret_of, (None, 0))(state.play, matrices)
    return matrices, regrets, state.private.regret.total[None] + running_sums(regrets)
