"""Matrix iProd."""

import dataclasses

import jax
from jax import Array

from matrix_online._core.mixture import IPROD
from matrix_online._linalg.chebyshev import shifted_logarithms
from matrix_online.density._losses import Loss
from matrix_online.density._second_order import SecondOrder, Sums


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IProd(SecondOrder):
    """Matrix iProd: Squint with the exact logarithm, for a sharper bound and a larger state.

    With R_t = tr(W_t L_t) I - L_t, it plays

        W  proportional to  sum_i mass_i rate_i exp(ln U + sum_t ln(I + rate_i R_t)).

    The bound is Squint's with -ln(1 - rate) - rate in place of rate^2, which is about half. A
    round costs O(K d^3) for K rates; the state is O(K d^2). The arguments are those of `Squint`.

    Example:
        >>> import matrix_online as mo
        >>> learner = mo.IProd(2)
        >>> state, _ = mo.run(learner, 100 * [[[1, 0], [0, 0]]])
        >>> print(f"{learner.regret(state):.2f} <= {learner.bound(state):.2f}")
        1.93 <= 2.09

    Reference:
        Wouter Koolen, "Matrix iProd and Squint"; Koolen and Van Erven (2015) for vectors.
    """

    _rule = IPROD

    def _logarithms(self, loss: Loss, paid: Array) -> Array:
        rates = self._rates(paid.dtype)[0]
        return jax.vmap(loss.expand)(shifted_logarithms(loss.core, paid, rates))

    def _exponents(self, totals: Sums) -> Array:
        return totals.logarithms
