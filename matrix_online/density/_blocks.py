"""A block of rounds at once, for learners whose play is a function of the eigenvalues of S.

A play moves S only by a multiple of I. So the regret matrices are summed as if the play stood
still, and all those *provisional* sums are decomposed in one batch. A scan over their eigenvalues
then finds each round's *correction*: its true loss, less that of the block's first play.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.transforms import varying_like
from matrix_online._backend.tuning import Decomposition
from matrix_online._core.faults import unless_finite
from matrix_online._core.fields import Scalar
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import adjoint, matmul, scale, shift, size_of
from matrix_online._linalg.spectral import Spectrum, decompose
from matrix_online._linalg.sums import Sum, discounted_totals, scan_in_parallel
from matrix_online._rules.gaps import is_too_small, mixability_gap
from matrix_online.density._losses import expected_loss, regret_of

# With a prior, what is decomposed depends on the rate, and so on the plays.
PRIOR_HAS_NO_BLOCK = "with a prior takes its rounds one by one"


class EigenRound(NamedTuple):
    """A step from A to A + R, with eigenvectors u of A and w of A + R."""

    before: Array  # the eigenvalues of A
    after: Array  # those of A + R
    overlaps: Array  # u_j^H w_k
    R: Array  # u_j^H R w_k
    R_diagonal: Array  # u_j^H R u_j
    loss_size: Array

    @classmethod
    def between(cls, before: Spectrum, after: Spectrum, R: Array, L: Array) -> "EigenRound":
        u, w = before.vectors, after.vectors
        overlaps, across = matmul(adjoint(u), w), spectral.in_bases(R, u, w)
        return cls(
            before.values, after.values, overlaps, across, spectral.diagonal_in(R, u), size_of(L)
        )

    def corrected(self, weights: Array) -> tuple["EigenRound", Array]:
        """Adds to R the multiple of I that gives it mean 0 under a play with these eigenvalues."""
        correction = -(weights * self.R_diagonal).sum()
        R = self.R + scale(correction, self.overlaps)
        return self._replace(after=self.after + correction, R=R), correction

    def gap(self, temperature: Array) -> Array:
        """M(A + R) - M(A), where M(A) = ln tr exp(rate A) / rate.

        R must have mean 0 under the Gibbs state of A.
        """
        return mixability_gap(self.before, self.after, self.overlaps, self.R, temperature)


class Solution(NamedTuple):
    """A block, solved. The last three fields have a row for each round."""

    own: Any  # the learner's scalars after the block
    regret: Sum  # S
    spectrum: Spectrum  # of S
    stands: Array  # false if a round may have overflowed or underflowed
    corrections: Array
    owns: Any
    values: Array  # the eigenvalues of S

    def paid(self, play: Array, losses: Array) -> Array:
        return jax.vmap(expected_loss, (None, 0))(play, losses) + self.corrections


def solve_block(
    learn: Callable[[Any, EigenRound], Any],
    weights: Callable[[Any, Array], Array],
    own: Any,
    S: Sum,
    play: Array,
    losses: Array,
    valid: Array,
    method: Decomposition,
    discount: Scalar | None = None,
) -> Solution:
    """Plays the valid rounds.

    `learn(own, seen)` takes the learner's scalars through a round, as it does for a single round.
    `weights(own, values)` gives the eigenvalues of its play from those of S.
    """
    Rs = provisional_regrets(play, losses, valid)
    decays = jnp.where(valid, jnp.asarray(1 if discount is None else discount, Rs.real.dtype), 1)
    totals = discounted_totals(S.total, Rs, None if discount is None else decays)
    spectra = decompose_all(jnp.concatenate([S.total[None], totals]), method)
    shrunk = spectra._replace(values=spectra.values.at[1:].multiply(decays[:, None]))
    rounds = jax.vmap(EigenRound.between)(
        shrunk.part(slice(-1)), spectra.part(slice(1, None)), Rs, losses
    )

    def one_round(carry: tuple[Any, Array], now: Any) -> tuple[Any, Any]:
        (old, offset), (seen, is_valid, decay) = carry, now  # true S = provisional + offset I
        seen = seen._replace(before=seen.before + offset, after=seen.after + offset)
        seen, correction = seen.corrected(weights(old, seen.before))
        new = optax.tree.where(is_valid, learn(old, seen), old)
        return (new, decay * (offset + correction)), (correction, new, decay * seen.after)

    start = varying_like((own, jnp.zeros_like(decays[0])), totals)
    (own, _), (corrections, owns, values) = lax.scan(one_round, start, (rounds, valid, decays))

    kept = scan_in_parallel(jnp.multiply, decays, reverse=True)  # of each round, at the end
    S = S.times(kept[0]).plus(scale(kept, shift(Rs, corrections)).sum(0))
    stands = in_scale(rounds.loss_size, values, own)
    spectrum = Spectrum(values[-1], spectra.vectors[-1])
    return Solution(own, S, spectrum, stands, corrections, owns, values)


def provisional_regrets(play: Array, losses: Array, valid: Array) -> Array:
    """Each regret matrix if the play stood still, and 0 for a round that is not valid."""
    return scale(valid, jax.vmap(regret_of, (None, 0))(play, losses))


def decompose_all(matrices: Array, method: Decomposition) -> Spectrum:
    return jax.vmap(lambda A: decompose(A, method))(matrices)


def in_scale(loss_sizes: Array, *results: Any) -> Array:
    """A round that may underflow or overflow must be accepted or rejected on its own."""
    return ~is_too_small(loss_sizes).any() & (unless_finite(*results) == 0)
