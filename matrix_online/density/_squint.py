"""Matrix Squint."""

import dataclasses

from jax import Array

from matrix_online._core.mixture import SQUINT
from matrix_online._linalg.arrays import scale
from matrix_online.density._second_order import SecondOrder, Sums


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Squint(SecondOrder):
    """Matrix Squint: a bound that follows the variance of the data, not the number of rounds.

    With R_t = tr(W_t L_t) I - L_t, S = sum R_t and Q = sum R_t^2, it plays

        W  proportional to  sum_i mass_i rate_i exp(ln U + rate_i S - rate_i^2 Q).

    For losses in [0, 1] and the default grid of K rates, the regret against any X is at most
    2.122 sqrt(v C) + 2 C, with v = tr(XQ) and C = KL(X, U) + 2 ln K, while v <= 2 C 4^K. `bound`
    is sharper, and holds for any grid. A round costs O(K d^3); the state is O(d^2).

    Args:
        dim: The size d of the matrices, at least 2.
        grid: The rates and their masses. None is `Grid.anytime()`.
        prior: The first play U, a positive definite density matrix. None is I/d.
        discount: In (0, 1]. S and Q shrink by it after each round, so `regret` and `bound` then
            speak of the discounted regret.
        loss_range: The interval that holds the eigenvalues of every loss.
        method: "eigh" (one batched eigendecomposition a round), "matmul" (products only), or
            "auto" (the one measured faster).

    Example:
        >>> import matrix_online as mo
        >>> learner = mo.Squint(2)
        >>> state, _ = mo.run(learner, 100 * [[[1, 0], [0, 0]]])
        >>> print(f"{learner.regret(state):.2f} <= {learner.bound(state):.2f}")
        1.92 <= 2.15

    Reference:
        Wouter Koolen, "Matrix iProd and Squint"; Koolen and Van Erven (2015) for vectors.
    """

    _rule = SQUINT

    def _exponents(self, totals: Sums) -> Array:
        rates = self._rates(totals.regret.dtype)[0]
        return scale(rates, totals.regret[None]) - scale(rates**2, totals.squares[None])
