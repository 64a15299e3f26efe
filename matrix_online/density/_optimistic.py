"""AdaHedge that leans on a guess of the next loss."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.pytree import stable_method
from matrix_online._backend.tuning import DECOMPOSITIONS, Decomposition
from matrix_online._core import fields
from matrix_online._core import learner as core
from matrix_online._core.faults import first_fault
from matrix_online._core.learner import compiled_step, read_loss, read_state_for_step
from matrix_online._core.state import State, Update
from matrix_online._inputs.arrays import check_castable
from matrix_online._linalg.arrays import centre
from matrix_online._linalg.spectral import Spectrum, decompose
from matrix_online._linalg.sums import Sum
from matrix_online.density._base import Comparator, DensityLearner, uniform
from matrix_online.density._losses import expected_loss, regret_of, screen_loss
from matrix_online.density._self_tuning import (
    gap_between,
    gaps_of,
    gibbs_bound,
    gibbs_play,
    size_of,
    underflow,
)


class OptimisticState(NamedTuple):
    regret: Sum  # S
    gaps: Sum  # Delta, the sum of the gaps that are positive
    signed_gaps: Sum  # E, the sum of all the gaps
    hint: Array  # H, less its mean eigenvalue
    spectrum: Spectrum  # of S
    hinted_spectrum: Spectrum  # of S - H


class Hinted(NamedTuple):
    """A round's loss, and a guess of the next one. None stands for the loss itself."""

    loss: Any
    hint: Any


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Optimistic(DensityLearner):
    """AdaHedge with a hint: a guess H of the next loss. It pays only for the guess's errors.

    It plays W proportional to exp(rate (S - H)), where S sums the regret matrices. The rate is
    ln d / Delta. Here a round's gap can be negative: E sums all gaps, and Delta the positive ones.

    The regret against X is at most E + Delta KL(X, I/d) / ln d, which can be negative. That is at
    most sqrt(ln d sum e_t^2) + 2 max e_t, where e_t is the spread of the eigenvalues of L_t - H_t.
    Until a loss tells two directions apart, the play is I/d and hints count as 0. It needs no loss
    range. A round costs one batch of two eigendecompositions. docs/guarantees.md has the proof.

    Args:
        dim: The size d of the matrices, at least 2.
        method: As for `AdaHedge`.

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.Optimistic(2)
        >>> state, _ = mo.run(learner, 100 * [[[1, 0], [0, 0]]])  # each hint is the last loss
        >>> print(f"{learner.regret(state):.2f} <= {learner.bound(state):.2f}")
        0.58 <= 0.92
    """

    method: Decomposition = fields.method(DECOMPOSITIONS)

    @stable_method
    def step(self, state: State, loss: Any, hint: Any = None) -> tuple[State, Array]:
        """Plays one round, and returns the new state and the NEXT round's play.

        `hint` guesses the next loss, in any form that a loss may have. None takes `loss`, as `run`
        does; a hint of zeros gives `AdaHedge`. If the loss or the hint is invalid, the state is
        kept, `state.rejected` goes up by one, and the returned play is NaN.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.Optimistic(2)
            >>> state, W = learner.step(learner.init(), [[1, 0], [0, 0]], hint=[[0, 0], [0, 2]])
            >>> print(f"{W[0, 0]:.1f}")  # it avoids the second axis, though the first has lost more
            0.8
        """
        state = read_state_for_step(self, state)
        dtype = state.play.dtype
        loss = read_loss(self, loss, dtype)
        if hint is not None:
            hint = self._parse("hint", hint, ())
            check_castable("hint", hint, dtype)
            loss = Hinted(loss, core.stage(self, hint, dtype))
        return compiled_step(self, state, loss)

    def _screen(self, loss: Any, dtype: np.dtype) -> tuple[Any, Array]:
        given = loss if isinstance(loss, Hinted) else Hinted(loss, None)
        L, fault = screen_loss(given.loss, dtype, None)
        if given.hint is None:
            return Hinted(L, None), fault
        H, hint_fault = screen_loss(given.hint, dtype, None)
        return Hinted(L, H), first_fault((fault == 0, fault), (hint_fault == 0, hint_fault))

    def _start(self, dtype: np.dtype) -> tuple[Array, OptimisticState]:
        W, real = uniform(self.dim, dtype).matrix, real_dtype(dtype)
        spectrum = Spectrum(jnp.zeros(self.dim, real), jnp.eye(self.dim, dtype=dtype))
        S, Delta, E = Sum.zeros(W.shape, dtype), Sum.zeros((), real), Sum.zeros((), real)
        return W, OptimisticState(S, Delta, E, jnp.zeros_like(W), spectrum, spectrum)

    def _update(self, state: State, loss: Hinted) -> Update:
        old, W, L = state.private, state.play, loss.loss.matrix()
        S = old.regret.plus(regret_of(W, L))
        H = centre(L if loss.hint is None else loss.hint.matrix())
        both = jax.vmap(lambda A: decompose(A, self.method))(jnp.stack([S.total, S.total - H]))
        spectrum, hinted = (Spectrum(both.values[i], both.vectors[i]) for i in (0, 1))

        # The gap is M(new S) - M(old S). Its stable form must start from the matrix whose Gibbs
        # state was played, which is old S - old H. So it is a difference of two gaps from there.
        gaps = gaps_of(old.gaps, self.dim)
        to_new = gap_between(old.hinted_spectrum, spectrum, regret_of(W, L - old.hint), gaps)
        to_old = gap_between(old.hinted_spectrum, old.spectrum, regret_of(W, -old.hint), gaps)
        gap = to_new - to_old
        new_gaps = gaps.plus(jnp.maximum(gap, 0), spectrum.values[-1], size_of(L))
        E = optax.tree.where(gaps.started, old.signed_gaps.plus(gap), new_gaps.sum)

        next_W = gibbs_play(new_gaps, S.total - H, hinted, W)
        next_W = jnp.where(jnp.isfinite(E.total), next_W, jnp.nan)  # an overflow must show here
        private = OptimisticState(S, new_gaps.sum, E, H, spectrum, hinted)
        return Update(next_W, private, expected_loss(W, L))

    def _conflict(self, state: State, loss: Hinted) -> Array:
        return underflow(gaps_of(state.private.gaps, self.dim), loss.loss.matrix())

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        own = state.private
        gaps = gaps_of(own.gaps, self.dim)
        return gibbs_bound(own.signed_gaps.total, gaps, own.spectrum, comparator.divergence)
