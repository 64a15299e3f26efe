import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from benchmarks.tomography import smooth_functions
from matrix_online._backend import pace
from matrix_online._minimize import api
from tests.support import data
from tests.support.checking import (
    assert_density,
    assert_exact_products,
    close,
    compilations,
    one_by_one,
)


def nearest_density(target):
    values, vectors = np.linalg.eigh(target)
    level = ((np.cumsum(values[::-1]) - 1) / np.arange(1, len(values) + 1)).max()
    return vectors * np.maximum(values - level, 0) @ data.adjoint(vectors)


def half_square(difference):
    return (difference * difference.conj()).real.sum() / 2


def fit(target, tolerance=1e-4, size=1.0, constant=0.0, cancelled=0.0):
    """One program for each dtype and size serves most tests. `cancelled` is added and taken off."""
    return _fit(target, tolerance, size, constant, cancelled)


@jax.jit
def _fit(target, tolerance, size, constant, cancelled):
    def f(W):
        rounded = jax.lax.optimization_barrier(half_square(W - target) + cancelled) - cancelled
        return size * rounded + constant

    return mo.minimize(f, len(target), tolerance=tolerance)


def quadratic(target):
    """A new function each time, as in a user's loop. All have one program."""
    target = np.float32(target)
    return lambda W: half_square(W - target)


def assert_certified(result, target, size=1.0, constant=0.0):
    """The gap covers the play's true excess, and that of the reported value too."""
    target, play = (np.asarray(x, complex) for x in (target, result.play))
    least = size * half_square(nearest_density(target) - target)
    assert_density(play)
    assert size * half_square(play - target) - least <= float(result.gap)
    assert float(result.value) - constant - least <= float(result.gap)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
@pytest.mark.further("dtype")
def test_the_gap_is_never_below_the_true_one(dtype):
    is_complex, is_double = "complex" in dtype, dtype in ("float64", "complex128")
    with jax.enable_x64(is_double):
        for seed in range(4):
            inside, outside = (
                data.density(4, seed, is_complex),
                data.hermitian((4, 4), seed, is_complex),
            )
            for target in (inside, outside, 100 * outside, nearest_density(100 * outside)):
                target = target.astype(dtype)
                reachable = (1e-6 if is_double else 1e-4) * max(1, float(half_square(target)))
                for tolerance in (1e-1, 1e-2, 1e-3, 0.0, reachable):
                    result = fit(target, tolerance)
                    assert_certified(result, target)
                    assert result.converged == (result.gap <= tolerance)
                assert result.converged
                assert (result.play.dtype, result.gap.dtype) == (dtype, target.real.dtype)


TARGET = data.hermitian((4, 4), 5).astype(np.float32)


@pytest.mark.parametrize("size", [2.0**-90, 2.0**120])
def test_the_size_of_f_does_not_matter(size):
    result, expected = fit(TARGET, 1e-4 * size, size), fit(TARGET, 1e-4, 1.0)
    assert result.steps == expected.steps
    close(result.play, expected.play)
    close(result.gap / size, expected.gap)


def test_no_gap_is_reported_that_rounding_cannot_support():
    result = fit(TARGET, 1e-4, 1.0, 1e5)  # values near 1e5 are 0.008 apart
    assert_certified(result, TARGET, constant=1e5)
    assert 0.008 < result.gap < 0.4
    assert not result.converged
    assert result.steps < 50


@pytest.mark.parametrize("cancelled", [1e1, 1e2, 1e3, 1e4])
def test_digits_that_are_lost_inside_f_widen_the_gap(cancelled):
    for seed in range(20):
        target = data.hermitian((4, 4), seed).astype(np.float32)
        assert_certified(fit(target, 0.0, 1.0, 0.0, cancelled), target)


def test_terms_that_cancel_at_the_minimum_keep_their_rounding():
    for seed in range(10):
        target = data.density(4, seed).astype(np.float32)
        result = fit(target, 0.0, 1.0, 0.0, 1.0)  # f and its gradient go to 0; its terms do not
        assert_certified(result, target)
        assert result.gap > 6e-8


@pytest.mark.lenient
@pytest.mark.parametrize("name", smooth_functions(0))
@pytest.mark.slow
def test_a_smooth_function_takes_few_gradients(name, x64):
    for seed in range(3):
        result = mo.minimize(smooth_functions(seed)[name], 16, tolerance=1e-6)
        assert result.converged
        assert result.steps <= 150


def test_a_tolerance_out_of_reach_gets_a_warning_and_the_best_play():
    with pytest.warns(RuntimeWarning, match="cannot certify.*too large for that in float32"):
        result = mo.minimize(quadratic(np.diag([-10, 10])), 2, tolerance=1e-9)
    assert result.play[1, 1] > 0.9999
    assert not result.converged


@jax.jit
def likelihood(frequencies, floor):
    """Least at floor + (1 - sum(floor)) * frequencies, and NaN under the floor."""

    def f(W):
        return -jnp.sum(frequencies * jnp.log(jnp.diag(W) - floor))

    return mo.minimize(f, 2, tolerance=1e-3)


@pytest.mark.parametrize(("rare", "floor"), [(1e-6, 0), (0.3, 0.45), (0.01, 0.45), (0.5, 0.499)])
def test_a_likelihood_near_the_edge_of_its_domain(rare, floor):
    frequencies = np.array([rare, 1 - rare])
    result = likelihood(frequencies, np.array([floor, 0.0]))
    assert result.converged
    assert result.value + frequencies @ np.log((1 - floor) * frequencies) <= result.gap


def test_an_f_that_is_nowhere_finite():
    result = likelihood(np.array([np.nan, 1]), np.zeros(2))
    assert (result.gap, result.converged) == (np.inf, False)
    with pytest.raises(ValueError, match="not finite at I/d"):
        mo.minimize(quadratic(np.full((2, 2), np.nan)), 2)


def test_max_steps_ends_the_search_and_data_is_read_anew_at_each_call():
    target = np.diag(np.float32([0.9, 0.1]))

    def f(W):
        return half_square(W - target)

    for _ in range(2):
        result = mo.minimize(f, 2, tolerance=0, max_steps=3)
        assert (result.steps, result.converged) == (3, False)
        assert result.gap < 1
        assert_certified(result, target)
        target = np.eye(2, dtype=np.float32) - target


def test_a_loop_of_calls_compiles_once_and_keeps_no_data():
    mo.minimize(quadratic(np.eye(2)), 2)
    with compilations() as seen:
        for seed in range(5):
            target = data.density(2, seed).astype(np.float32)
            result = mo.minimize(lambda W, target=target: half_square(W - target), 2)
            close(result.play, target, 1e-3)
    assert not seen
    held = weakref.ref(target)
    del target
    gc.collect()
    assert held() is None


def test_ctrl_c_stops_a_long_search_and_keeps_the_best_result(monkeypatch):
    calls = []

    def interrupted(*args, **options):
        calls.append(args)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return advance(*args, **options)

    advance = api.advance
    monkeypatch.setattr(api, "advance", interrupted)
    monkeypatch.setattr(pace.Pace, "chunks", one_by_one)  # as if each step took long
    target = np.diag([0.9, 0.1])
    with pytest.raises(KeyboardInterrupt) as caught:
        mo.minimize(quadratic(target), 2, tolerance=0, max_steps=10**5)
    result = caught.value.result
    assert (result.steps, result.converged) == (3, False)
    assert result.value < quadratic(target)(np.eye(2) / 2)
    assert_certified(result, target)


def test_a_minimum_at_the_start_comes_back_as_it_is():
    result = mo.minimize(quadratic(np.eye(2) / 2), 2)
    assert result.converged
    close(result.play, np.eye(2) / 2, 1e-7)


@pytest.mark.lenient
def test_an_f_that_reads_the_imaginary_part_gets_a_complex_play():
    def f(W):
        bloch = jnp.array([2 * W[0, 1].real, -2 * W[0, 1].imag, (W[0, 0] - W[1, 1]).real])
        return jnp.sum((bloch - jnp.array([0.6, 0.4, 0.2])) ** 2)

    result = mo.minimize(f, 2)
    assert result.converged
    close(result.play, [[0.6, 0.3 - 0.2j], [0.3 + 0.2j, 0.4]], 1e-3)


@pytest.mark.lenient
def test_complex_numbers_inside_f_make_the_play_complex():
    pauli_y = np.array([[0, -1j], [1j, 0]])
    f = jax.jit(lambda W: jnp.trace(pauli_y @ W).real)
    assert jax.eval_shape(lambda: mo.minimize(f, 2)).play.dtype == jnp.complex64
    assert jax.eval_shape(lambda: mo.minimize(f, 2, dtype=float)).play.dtype == jnp.float32


@pytest.mark.slow
def test_under_shard_map():
    def gaps(targets):
        return fit(targets[0]).gap[None]

    mesh, targets = jax.make_mesh((2,), ("x",)), np.array([TARGET, -TARGET])
    split = jax.shard_map(gaps, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    results = jax.jit(split)(jax.device_put(targets, jax.NamedSharding(mesh, jax.P("x"))))
    assert (np.asarray(results) <= 1e-4).all()


def test_the_products_inside_f_are_in_full_precision():
    assert_exact_products(lambda A: mo.minimize(lambda W: jnp.trace(A @ W @ W), 4), TARGET)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mo.minimize(np.eye(2), 2), TypeError, "f must be a function"),
        (lambda: mo.minimize(jnp.diag, 2), ValueError, "take a sum or a mean"),
        (lambda: mo.minimize(jnp.trace, 2, dtype=complex), TypeError, r"take its \.real"),
        (lambda: mo.minimize(jnp.trace, 1), ValueError, "dim must be at least 2"),
        (lambda: mo.minimize(jnp.trace, 10**5), ValueError, "at most 4,096, got 100,000"),
        (lambda: mo.minimize(jnp.trace, 2, tolerance=-1), ValueError, "tolerance must be"),
        (lambda: mo.minimize(jnp.trace, 2, max_steps=0), ValueError, "max_steps must be"),
        (lambda: mo.minimize(jnp.trace, 2, dtype="float64"), ValueError, "jax_enable_x64"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("size", [1e-20, 1e-6, 1e3, 1e9])
def test_the_default_tolerance_follows_the_size_of_f(size):
    result = fit(TARGET, None, size)
    assert result.converged
    close(result.play, nearest_density(TARGET), 0.01)
    assert_certified(result, TARGET, size)


@pytest.mark.parametrize("distance", [0, 1e-7, 1e-5, 1e-3])
def test_the_default_tolerance_is_met_from_a_start_near_the_minimum(distance):
    result = fit(np.float32(np.eye(4) / 4 + distance * TARGET), None)
    assert result.converged
    assert result.steps < 60


def test_the_default_tolerance_does_not_rise_to_a_rounding_that_hides_f():
    assert not fit(TARGET, None, 1.0, 1e6).converged


@pytest.mark.lenient
@pytest.mark.parametrize(
    "link",
    [jax.nn.softplus, lambda z: jnp.logaddexp(0, z), lambda z: -jax.nn.log_sigmoid(z).real],
)
def test_a_logistic_loss_has_a_real_play(link):
    x = np.float32([0.6, 0.8])

    def f(W, _=None):
        return link(x @ W @ x)

    assert jax.eval_shape(lambda: mo.minimize(f, 2)).play.dtype == np.float32
    state, _ = jax.eval_shape(lambda: mo.run(mo.AdaHedge(2), np.zeros(3), loss_fn=f))
    assert state.play.dtype == np.float32


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.grad, lambda f: jax.grad(jax.jit(f))])
def test_a_derivative_is_refused(derivative):
    def value(s):
        return mo.minimize(lambda W: half_square(W - s * TARGET), 4).value

    with pytest.raises(NotImplementedError, match="minimize has no derivative"):
        derivative(value)(0.0)
