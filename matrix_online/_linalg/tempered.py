"""The Gibbs state of a sum S as a function of the temperature: exp(ln U + S / temperature), scaled
to trace one. There are three ways to it, and `by_method` picks one.

`kernel/tempered.h` does the same in C++.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon
from matrix_online._backend.pytree import Tree
from matrix_online._backend.transforms import differentiated_as, with_derivative_of
from matrix_online._backend.tuning import Method, products_win
from matrix_online._linalg import arrays, exponential, gibbs, spectral
from matrix_online._linalg.sums import Sum


class Gibbs(NamedTuple):
    play: Array  # W
    soft_maximum: Array  # M = temperature ln tr exp(ln U + S / temperature)
    divergence: Array  # KL(W, U), which is minus the slope of M in the temperature
    spread: Array  # at least the range of the eigenvalues of S + temperature ln U
    least_temperature: Array | float = 0.0  # a lower one is raised to this


GibbsStates = Callable[[Array], Gibbs]  # of the temperature
Solver = Callable[[Sum, Array | None], GibbsStates]  # of S and ln U; None is the prior I/d


def by_method(method: Method, like: Array, rule: Callable[..., Tree], *args: Any) -> Tree:
    """`rule(solver, *args)`, with the solver that suits the method, platform and matrix."""
    products = functools.partial(rule, by_products)
    refined = functools.partial(rule, functools.partial(by_decomposition, method))
    if method in ("eigh", "matmul"):
        fast = refined if method == "eigh" else products
    elif products_win("cuda", len(like), like.dtype):
        fast = functools.partial(lax.platform_dependent, cuda=products, default=refined)
    else:
        fast = refined
    smooth = functools.partial(rule, functools.partial(_smoothly, method))
    return differentiated_as(fast, smooth)(*args)


def by_products(S: Sum, log_prior: Array | None) -> GibbsStates:
    """With no decomposition, branch or loop, so an accelerator never waits for the host."""
    plain = exponential.Centred.of(S.total)
    least = 2 * plain.least_temperature()  # the 2 leaves room for ln U

    def at(temperature: Array) -> Gibbs:
        temperature = jnp.maximum(temperature, least)
        score = _score(S, log_prior, temperature).total
        A = plain if log_prior is None else exponential.Centred.of(score)
        W, log_partition = A.exponentiate_in_fixed_steps(temperature)
        M = A.mean + temperature * log_partition
        entropy = log_partition - arrays.inner(W, A.x) * (A.size / temperature)
        entropy = jnp.clip(entropy, 0, math.log(len(W)))
        found = _with_prior(W, M, entropy, A.spread(M), temperature, log_prior)
        return found._replace(least_temperature=least)

    return at


def by_decomposition(method: Method, S: Sum, log_prior: Array | None) -> GibbsStates:
    """One decomposition serves every temperature, unless there is a prior."""
    plain = Eigenbasis.of(S, method) if log_prior is None else None

    def at(temperature: Array) -> Gibbs:
        basis = plain or Eigenbasis.of(_score(S, log_prior, temperature), method)
        return _with_prior(
            basis.play(temperature), *basis.summary(temperature), temperature, log_prior
        )

    return at


def _smoothly(method: Method, S: Sum, log_prior: Array | None) -> GibbsStates:
    """With derivatives, at ties too."""
    if gibbs.has_native_derivatives(method, len(S.total), S.total.dtype):
        return functools.partial(_smoothly_by_products, S, log_prior)
    plain = spectral.decompose(S.total, method) if log_prior is None else None

    def at(temperature: Array) -> Gibbs:
        A = _score(S, log_prior, temperature).total
        spectrum = plain or spectral.decompose(A, method)
        values, fixed_temperature = lax.stop_gradient((spectrum.values, temperature))
        weights, log_mass, entropy = _softmax(values, fixed_temperature)
        # Written out, the derivative of M would divide by the square of a tiny temperature.
        tangent = (weights * spectrum.values).sum() + entropy * temperature
        M = with_derivative_of(values[-1] + fixed_temperature * log_mass, tangent)
        M = jnp.where(jnp.isfinite(values[0]), M, jnp.nan)
        W = arrays.unit_trace(spectral.softmax_matrix(A, spectrum, temperature))
        spread = spectrum.values[-1] - spectrum.values[0]
        return _with_prior(W, M, entropy, spread, temperature, log_prior)

    return at


def _smoothly_by_products(S: Sum, log_prior: Array | None, temperature: Array) -> Gibbs:
    A = _score(S, log_prior, temperature).total
    # A lower temperature would change M by less than its rounding, and could overflow.
    least = epsilon(A.dtype) ** 2 * lax.stop_gradient(arrays.size_of(A))
    temperature = jnp.maximum(temperature, least)
    fixed_A, fixed_temperature = lax.stop_gradient((A, temperature))
    # Written out, these derivatives would divide by the square of a tiny temperature.
    exponent = arrays.scale(1 / fixed_temperature, fixed_A)
    motion = arrays.scale(1 / fixed_temperature, A - arrays.scale(temperature, exponent))
    W, log_partition = gibbs.smooth_gibbs_state(with_derivative_of(exponent, motion))
    fixed_W, log_partition = lax.stop_gradient((W, log_partition))
    entropy = jnp.clip(log_partition - arrays.inner(fixed_W, exponent), 0, math.log(len(W)))
    tangent = arrays.inner(fixed_W, A) + entropy * temperature
    M = with_derivative_of(fixed_temperature * log_partition, tangent)
    return _with_prior(W, M, entropy, exponential.Centred.of(A).spread(M), temperature, log_prior)


class Eigenbasis(NamedTuple):
    """A sum in the basis of its computed eigenvectors: unit (diag(values) + couplings).

    A decomposition is off by eps times the largest eigenvalue in size. Late in a run that is as
    much as the differences between the top ones, which set the play. The couplings hold that error,
    so that the play can be corrected for it.
    """

    vectors: Array
    unit: Array
    values: Array
    couplings: Array

    @classmethod
    def of(cls, A: Sum, method: Method) -> "Eigenbasis":
        V = spectral.decompose(A.total, method).vectors
        unit = arrays.power_of_two_below(arrays.size_of(A.total))
        A = A.times(1 / unit)
        # Factors with so few bits have an exact product, so only the small rest is rounded.
        short_A, short_V = _shortened(A.total), _shortened(V)
        rest = arrays.square_product(short_A, V - short_V) + arrays.square_product(
            A.total - short_A - A.excess, V
        )
        turned = arrays.square_product(
            arrays.adjoint(V), arrays.square_product(short_A, short_V) + rest
        )
        couplings = jnp.where(jnp.eye(len(V), dtype=bool), 0, arrays.hermitian_part(turned))
        return cls(V, unit, turned.diagonal().real, couplings)

    def summary(self, temperature: Array) -> tuple[Array, Array, Array]:
        """temperature ln tr exp(A / temperature), the Gibbs state's entropy, and A's spread."""
        _, log_mass, entropy = _softmax(self.values, self._in_units(temperature))
        top, bottom = self.unit * self.values.max(), self.unit * self.values.min()
        top = jnp.where(jnp.isfinite(bottom), top, jnp.nan)
        return top + temperature * log_mass, entropy, top - bottom

    def play(self, temperature: Array) -> Array:
        """As a square, so that it is positive semidefinite however large the correction."""
        factor = arrays.square_product(self.vectors, self._root(temperature))
        return arrays.unit_trace(arrays.square_product(factor, arrays.adjoint(factor)))

    def gibbs_in_basis(self, temperature: Array) -> Gibbs:
        """For the prior I/d, with the play left in this basis. It takes no product."""
        root = self._root(temperature)
        halves = jnp.where(jnp.eye(len(root), dtype=bool), 0.5, 1).astype(root.dtype)
        diagonal = root.diagonal()
        play = root * halves * (diagonal[:, None] + diagonal[None, :])
        return _with_prior(play, *self.summary(temperature), temperature, None)

    def _root(self, temperature: Array) -> Array:
        """The square root of the Gibbs state in this basis, to first order in the couplings."""
        temperature = self._in_units(temperature)
        roots = jnp.sqrt(_softmax(self.values, temperature)[0])
        gaps = jnp.abs(spectral.differences(self.values))
        falls = -jnp.expm1(-gaps / (2 * temperature))
        # A coupling moves the root by the larger of its two entries, times its share of this.
        reach = jnp.where(falls > 0, gaps / falls, 2 * temperature)
        reach = jnp.maximum(reach, 2 * jnp.abs(self.couplings))
        slopes = jnp.maximum(roots[:, None], roots[None, :]) / reach
        dtype = self.couplings.dtype
        return slopes.astype(dtype) * self.couplings + jnp.diag(roots).astype(dtype)

    def _in_units(self, temperature: Array) -> Array:
        return jnp.maximum(temperature / self.unit, jnp.finfo(self.unit.dtype).tiny)


def _shortened(a: Array) -> Array:
    """Entries under 2 in size, rounded to less than half of the dtype's bits."""
    steps = 2.0 ** ((jnp.finfo(a.dtype).nmant - 5) // 2)
    return jnp.round(a * steps) / steps


def _softmax(values: Array, temperature: Array) -> tuple[Array, Array, Array]:
    """The weights, the logarithm of their sum before scaling (the top has 1), and their entropy."""
    exponents = jnp.maximum((values - values.max()) / temperature, -1000)
    masses = jnp.exp(exponents)
    weights, log_mass = masses / masses.sum(), jnp.log(masses.sum())
    return weights, log_mass, log_mass - (masses * exponents).sum() / masses.sum()


def _score(S: Sum, log_prior: Array | None, temperature: Array) -> Sum:
    return S if log_prior is None else S.plus(arrays.scale(temperature, log_prior))


def _with_prior(
    W: Array, M: Array, entropy: Array, spread: Array, temperature: Array, log_prior: Array | None
) -> Gibbs:
    """From what was found for the score. For I/d, that left out a multiple of I."""
    if log_prior is None:
        log_dim = math.log(len(W))
        return Gibbs(W, M - temperature * log_dim, log_dim - entropy, spread)
    return Gibbs(W, M, -arrays.inner(W, log_prior) - entropy, spread)
