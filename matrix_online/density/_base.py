"""The family of density learners: their losses, their regret, and the comparator."""

import abc
import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import real_dtype
from matrix_online._core.fields import Interval, Matrix
from matrix_online._core.learner import Learner
from matrix_online._core.state import State
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_floats, check_castable
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import inner, unit_trace
from matrix_online._linalg.sums import running_sums
from matrix_online.density._functions import negative_entropy
from matrix_online.density._losses import (
    Loss,
    Units,
    check_range,
    parse_loss,
    regret_of,
    screen_loss,
    stage_unbounded,
)


class Comparator(NamedTuple):
    matrix: Array  # X
    divergence: Array  # KL(X, U), its relative entropy to the prior


@dataclasses.dataclass(frozen=True, eq=False)
class DensityLearner(Learner):
    """Plays a density matrix W, and loses tr(WL).

    The private state has `regret`, the `Sum` S of the regret matrices tr(WL) I - L, and `log_prior`
    if there can be a prior. A learner with the field `loss_range` sees its losses divided by the
    width of that range; `regret`, `bound` and the history are converted back.
    """

    _takes_gradients = True

    @abc.abstractmethod
    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        """The bound on tr(XS)."""

    def _range(self) -> Interval | None:
        return getattr(self, "loss_range", None)

    def _units(self, dtype: DTypeLike) -> Units:
        return Units.of(self._range(), dtype)

    def _parse(self, name: str, losses: Any, leading: tuple[str, ...]) -> Any:
        return parse_loss(name, losses, leading, self.dim)

    def _stage(self, losses: Any, dtype: np.dtype) -> Any:
        if self._range() is None:
            return stage_unbounded(losses, dtype)
        return jax.tree.map(as_floats, losses)

    def _screen(self, loss: Any, dtype: np.dtype) -> tuple[Loss, Array]:
        return screen_loss(loss, dtype, None if self._range() is None else self._units(dtype))

    def _in_callers_units(self, paid: Array) -> Array:
        units = self._units(paid.dtype)
        return units.origin + units.width * paid

    def _check_dtype(self, dtype: np.dtype) -> None:
        check_range(self._range(), dtype)

    def _read_comparator(self, comparator: Any) -> Any:
        return arguments.density_matrix("comparator", comparator, self.dim)

    @jax.jit
    def _regret(self, state: State, comparator: Array | None) -> Array:
        S = state.private.regret.total
        regret = spectral.decompose(S).values[-1] if comparator is None else pairing(comparator, S)
        return regret * self._units(S.dtype).width

    @jax.jit
    def _bound(self, state: State, comparator: Array | None) -> Array:
        X, weights, shortfall = resolve_comparator(state, comparator)
        log_prior = getattr(state.private, "log_prior", uniform(self.dim, state.play.dtype).log)
        divergence = jnp.maximum(negative_entropy(weights) - pairing(X, log_prior), 0)
        guarantee = self._guarantee(state, Comparator(X, divergence))
        return (guarantee + shortfall) * self._units(state.play.dtype).width


class Prior(NamedTuple):
    """The first play U. A state keeps ln U, so that a round need not decompose it."""

    matrix: Array
    log: Array


def uniform(dim: int, dtype: DTypeLike) -> Prior:
    identity = jnp.eye(dim, dtype=dtype)
    return Prior(identity / dim, -math.log(dim) * identity)


def prior_or_uniform(prior: Matrix | None, dim: int, dtype: np.dtype) -> Prior:
    if prior is None:
        return uniform(dim, dtype)
    check_castable("prior", prior, dtype)
    U = unit_trace(jnp.asarray(prior, dtype))
    values, vectors = spectral.decompose(U)
    # Rounding can take a tiny eigenvalue to 0 or below; `abs` keeps it of the same order.
    floor = jnp.finfo(dtype).tiny
    spectrum = spectral.Spectrum(jnp.maximum(jnp.abs(values), floor), vectors)
    return Prior(U, spectral.logarithm(U, spectrum))


def pairing(comparator: Array, matrix: Array) -> Array:
    """tr(XA) in the precision of A. The comparator may be complex where A is real."""
    if not jnp.iscomplexobj(matrix):
        comparator = comparator.real
    return inner(comparator.astype(matrix.dtype), matrix)


class Resolved(NamedTuple):
    matrix: Array
    weights: Array  # its eigenvalues
    shortfall: Array  # how much more regret the very best play has, where eigenvalues nearly tie


def resolve_comparator(state: State, comparator: Array | None) -> Resolved:
    """None becomes uniform on the top eigenspace of S, so no choice of basis matters."""
    S = state.private.regret.total
    real = real_dtype(S.dtype)
    if comparator is not None:
        wide = np.promote_types(real, np.complex64) if jnp.iscomplexobj(comparator) else real
        weights = spectral.decompose(comparator.astype(wide)).values.astype(real)
        return Resolved(comparator, weights, jnp.zeros((), real))
    spectrum = spectral.decompose(S)
    weights = spectral.top_shares(spectrum.values, 1)
    shortfall = (weights * (spectrum.values[-1] - spectrum.values)).sum()
    return Resolved(spectral.top_projector(S, spectrum, 1), weights, shortfall)


def provisional_sums(state: State, losses: Loss) -> tuple[Array, Array, Array]:
    """For a block: each loss, each regret matrix if the play stood still, and S after each round.

    The true S differs from that by a multiple of I, so it has the same eigenvectors.
    """
    matrices = jax.vmap(Loss.matrix)(losses)
    regrets = jax.vmap(regret_of, (None, 0))(state.play, matrices)
    return matrices, regrets, state.private.regret.total[None] + running_sums(regrets)
