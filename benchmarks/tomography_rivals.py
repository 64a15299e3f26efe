"""Other ways to fit a state to counts. The first two work on the library's own likelihood."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Stop(NamedTuple):
    """Where a rival stands. It is done once the tangent plane at `play` certifies the gap."""

    play: Array
    gap: Array
    steps: Array


def _gradient(f: Any, rho: Array) -> tuple[Array, Array]:
    value, G = jax.value_and_grad(f)(rho)
    return value, (G.conj() + G.T) / 2


def _dot(a: Array, b: Array) -> Array:
    return jnp.vdot(a, b).real


def _gap(rho: Array, G: Array) -> Array:
    return _dot(G, rho) - jnp.linalg.eigvalsh(G)[0]


@functools.partial(jax.jit, static_argnums=1)
def r_rho_r(f: Any, dim: int, tolerance: float, most_steps: int) -> Stop:
    """rho <- R rho R / trace, where -R is the gradient. Only every tenth step pays for a test."""

    def step(carry: tuple[Stop, Array]) -> tuple[Stop, Array]:
        stop, rho = carry
        G = _gradient(f, rho)[1]
        gap = lax.cond(stop.steps % 10 == 9, lambda: _gap(rho, G), lambda: stop.gap)
        moved = G @ rho @ G
        return Stop(rho, gap, stop.steps + 1), (moved + moved.conj().T) / (2 * moved.trace().real)

    rho = jnp.eye(dim, dtype=complex) / dim
    return _repeat(step, (_start(rho), rho), tolerance, most_steps)


def _project(matrix: Array) -> Array:
    values, vectors = jnp.linalg.eigh(matrix)
    level = ((jnp.cumsum(values[::-1]) - 1) / jnp.arange(1, len(values) + 1)).max()
    return vectors * jnp.maximum(values - level, 0) @ vectors.conj().T


@functools.partial(jax.jit, static_argnums=1)
def accelerated_projection(f: Any, dim: int, tolerance: float, most_steps: int) -> Stop:
    """Projected gradient with Nesterov's momentum, restarts, and a line search on values.

    Every tenth gradient is taken at the play itself, to test the gap.
    """

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        stop, point, rate, age = carry
        value, G = _gradient(f, point)
        rounding = 1e-15 * jnp.linalg.norm(G)  # without it, the line search stalls near the end

        def attempt(last: Any) -> Any:
            rate = last[0] / 2
            rho = _project(point - rate * G)
            model = value + _dot(G, rho - point) + _dot(rho - point, rho - point) / (2 * rate)
            return rate, rho, f(rho) <= model + rounding

        # The momentum may have led to where a seen outcome is impossible. Then it starts again.
        is_lost = ~jnp.isfinite(value)
        rate, rho, _ = lax.while_loop(lambda c: ~c[2], attempt, (2 * rate, stop.play, is_lost))
        age = jnp.where(is_lost | (_dot(point - rho, rho - stop.play) > 0), 0, age + 1)
        tests = stop.steps % 10 == 8
        gap = lax.cond(tests, lambda: _gap(rho, _gradient(f, rho)[1]), lambda: stop.gap)
        ahead = rho + age / (age + 3) * (rho - stop.play)
        return Stop(rho, gap, stop.steps + 1 + tests), ahead, 1.3 * rate, age

    rho = jnp.eye(dim, dtype=complex) / dim
    G = _gradient(f, rho)[1]
    rate = 1 / jnp.linalg.norm(G - _dot(G, rho) * jnp.eye(dim))
    return _repeat(step, (_start(rho), rho, rate, jnp.array(0)), tolerance, most_steps)


def _start(rho: Array) -> Stop:
    return Stop(rho, jnp.array(np.inf), jnp.array(0))


def _repeat(step: Callable[[Any], Any], carry: Any, tolerance: float, most_steps: int) -> Stop:
    def goes_on(carry: Any) -> Array:
        return (carry[0].gap > tolerance) & (carry[0].steps < most_steps)

    return lax.while_loop(goes_on, step, carry)[0]


def qiskit_fitter(name: str, bases: list[str], table: np.ndarray) -> Callable[[], np.ndarray]:
    """A fitter of qiskit-experiments, with the step that then makes its result a state."""
    from qiskit_experiments.library.tomography import basis, fitters

    # Its lists go by qubit number, and qubit 0 is the last letter.
    settings = np.array([["ZXY".index(letter) for letter in name[::-1]] for name in bases])
    arrays = table[None], table.sum(1), settings, np.zeros((len(bases), 0), int)
    measured = basis.PauliMeasurementBasis()

    def fit() -> np.ndarray:
        raw, metadata = getattr(fitters, name)(*arrays, measurement_basis=measured)
        return fitters.postprocess_fitter(raw, metadata, make_positive=True)[0][0].data

    return fit
