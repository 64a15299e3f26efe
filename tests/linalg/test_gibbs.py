import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._linalg import gibbs as kernels
from tests.support import checking, data, reference
from tests.support.checking import close
from tests.support.zoo import METHODS

pytestmark = pytest.mark.further("dim")

every_method = pytest.mark.parametrize("method", [*METHODS, "auto"])


@every_method
def test_large_exponents(method):
    close(mo.gibbs(-1e6 * np.array([[2, 1], [1, 2]]), method=method), [[0.5, -0.5], [-0.5, 0.5]])
    close(mo.gibbs([[1000, 1], [1, 1000]], method=method), [[0.5, 0.380797], [0.380797, 0.5]], 1e-4)
    for size in (7.8, 31, 1e12, 1e30, 1e38):
        close(mo.gibbs(np.diag([size, 0]), method=method)[0, 0], 1 / (1 + np.exp(-size)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dim", [5, 20])
def test_a_tie_under_a_huge_norm_is_still_a_density_matrix(method, dim):
    basis = data.unitary(dim, is_complex=True)
    values = np.r_[0, 0, -np.ones(dim - 2)]
    play = mo.gibbs(1e15 * (basis * values) @ data.adjoint(basis), method=method)
    checking.assert_density(play)
    close(np.asarray(play) @ basis[:, 2:], 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("kernel", "dim"),
    [(kernels._by_products_on_cpu, dim) for dim in (2, 12, 33)]
    + [(kernels._by_batched_products, 33)],
)
def test_products_are_as_exact_as_the_norm_allows(kernel, dim, dtype, x64):
    norms = np.r_[0, np.geomspace(1e-3, 3e3, 149)]
    stack = data.hermitian((len(norms), dim, dim), is_complex="complex" in dtype)
    stack = (stack * (norms / np.linalg.norm(stack, 2, axis=(1, 2)))[:, None, None]).astype(dtype)
    states, log_partitions = map(np.asarray, jax.jit(kernel)(stack))
    # Rounding doubles with each halving that brings the norm within the polynomial's reach.
    reach = 1.3 if np.finfo(dtype).bits == 32 else 0.14
    allowed = 8 * np.finfo(dtype).eps * (2 + norms / reach)
    exact = stack.astype(complex)
    assert (np.abs(states - [reference.gibbs(a) for a in exact]).max((1, 2)) < allowed).all()
    assert (np.abs(log_partitions - [reference.log_partition(a) for a in exact]) < allowed).all()


@pytest.mark.parametrize("dim", [256, 1024])
def test_fixed_squarings_of_large_matrices_neither_underflow_nor_overflow(dim):
    """The flat spectrum stays near I/d for many squarings, and the other soon has rank one."""
    for values in (np.linspace(-100, 0, dim), np.append(np.full(dim - 1, -100.0), 0)):
        state, log_partition = jax.jit(kernels._by_fixed_products)(np.diag(values)[None])
        masses = np.exp(values)
        close(state[0], np.diag(masses / masses.sum()))
        close(log_partition, [np.log(masses.sum())], 1e-4)


@every_method
def test_derivative_at_a_tie(method):
    direction = np.float32([[1, 2, 0], [2, 0, 0], [0, 0, -4]])
    expected = np.array([[2, 2, 0], [2, 1, 0], [0, 0, -3]]) / 3
    zero = np.zeros((3, 3), np.float32)
    close(jax.jvp(lambda a: mo.gibbs(a, method=method), (zero,), (direction,))[1], expected)
    close(jax.grad(lambda a: (mo.gibbs(a, method=method) * direction).sum())(zero), expected)


@pytest.mark.parametrize("values", [(2, 2, -1, -1), (2, 2 + 1e-9, 0, 1), (900, 899, 0, -900)])
def test_derivatives_match_finite_differences(values, x64):
    basis = data.unitary(4, is_complex=True)
    probe, direction = data.hermitian((2, 4, 4), 1, is_complex=True)
    point = (basis * values) @ data.adjoint(basis)
    checking.check_derivatives(lambda a: (mo.gibbs(a) * probe).sum().real, point, direction)


def test_second_derivatives_are_refused():
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.hessian(lambda s: mo.gibbs(s * jnp.diag(jnp.arange(2.0)))[0, 0])(1.0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("bad", "cause"), [([[np.nan, 0], [0, 1]], "finite"), ([[0, 1.0], [0, 0]], "Hermitian")]
)
def test_bad_values_raise_or_give_nan(method, bad, cause):
    with pytest.raises(ValueError, match=f"A must be {cause}"):
        mo.gibbs(bad, method=method)
    assert np.isnan(jax.jit(lambda a: mo.gibbs(a, method=method))(np.array(bad))).all()
