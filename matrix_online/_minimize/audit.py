"""The test of a certificate, before it is trusted: is its plane really below f?

A plane can be wrong in two ways. f may not be convex, which shows far from the plane's point. Or
JAX's gradient may be wrong there, as it is through `eigh` at equal eigenvalues, which shows nearby.
"""

import jax.numpy as jnp
from jax import Array

from matrix_online._backend.dtypes import epsilon
from matrix_online._linalg.arrays import inner, matmul, scale, unit_trace
from matrix_online._linalg.spectral import decompose
from matrix_online._minimize.bracket import Bracket, Plane
from matrix_online._minimize.points import density_of, generic_factor, scrambled

# The probes, in their order. Each lies on a line from X, the point of the plane.
_FAR = 0  # most of the way to a pure state
_ACROSS = 1  # the same, with X's weight on each of its eigenvectors, which breaks any symmetry
_NEAR = 2  # so near that its gradient is X's true one, and yet with no equal eigenvalues
_DOWNHILL = 3  # toward the pure state that this gradient favours
_LOWEST = 4  # on the same line, where a parabola puts f lowest beside the plane
PROBES = 5


def probe_point(number: Array, witness: Plane, previous: Plane) -> Array:
    """Where to take the given probe. `previous` is the tangent at the probe before it."""
    X, dim, dtype = witness.point, len(witness.point), witness.point.dtype
    weights, vectors = decompose(jnp.where(number == _ACROSS, X, previous.gradient), "auto")
    arbitrary = scrambled((dim, 1), dtype)
    amplitudes = scale(jnp.sqrt(jnp.abs(weights)), jnp.sign(arbitrary))
    vector = jnp.select(
        [number == _FAR, number == _ACROSS],
        [arbitrary, matmul(vectors, amplitudes)],
        vectors[:, :1],
    )
    target = jnp.select(
        [number == _NEAR, number == _LOWEST],
        [density_of(generic_factor(dim, dtype)), previous.point],
        density_of(vector),
    )
    shares = [0.9, 0.9, epsilon(dtype) ** (1 / 3), 0.1, _lowest_share(witness, previous)]
    return unit_trace(X + scale(jnp.array(shares, weights.dtype)[number], target - X))


def with_probe(bracket: Bracket, number: Array, probe: Plane) -> Bracket:
    """Only the near probe is sure to have no equal eigenvalues, so only its own plane counts."""
    own = jnp.where((number == _NEAR) & probe.is_finite, probe.height_above(bracket.best), 0)
    return bracket.with_noise(bracket.witness.height_above(probe), own)


def _lowest_share(witness: Plane, end: Plane) -> Array:
    """Where f less the plane is least, if it is a parabola on the way to the point of `end`."""
    step = end.point - witness.point
    rise = end.value - witness.value - inner(witness.gradient, step)
    slope = inner(end.gradient - witness.gradient, step)
    share = (slope - 2 * rise) / (2 * (slope - rise))
    return jnp.where(jnp.isnan(share), 0.1, jnp.clip(share, 0.01, 0.5))
