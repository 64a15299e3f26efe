import jax
import jax.numpy as jnp
import numpy as np
import pytest

from matrix_online._linalg.chebyshev import in_unit_range, shifted_logarithms
from tests.support import data, reference
from tests.support.checking import close


@pytest.mark.parametrize("dim", [2, 8, 17, 128])
@pytest.mark.parametrize("is_complex", [False, True])
def test_the_range_check_is_sharp(dim, is_complex):
    rng, basis = np.random.default_rng(dim), data.unitary(dim, is_complex=is_complex)
    check = jax.jit(lambda a: in_unit_range(a, jnp.float32(1e-5)))
    # The last values are those that the Chebyshev map sends through 0.
    nodes = (1 + np.cos(np.pi / 2.0 ** np.arange(1, 6)) ** (1 / 16)) / 2
    bulks = [
        rng.random(dim),
        rng.choice([0, 0.5, 1], dim),
        np.full(dim, 0.5),
        rng.choice(nodes, dim),
    ]
    edges = {
        0: True,
        1: True,
        -5e-6: True,
        1 + 5e-6: True,
        -2e-5: False,
        1 + 2e-5: False,
        1e20: False,
    }
    for values in bulks:
        for edge, inside in edges.items():
            values[0] = edge
            assert bool(check((basis * values) @ data.adjoint(basis))) == inside, edge


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 4e-7), ("complex128", 2e-15)])
@pytest.mark.parametrize("level", [0.0, 0.3, 1.0])
def test_the_series_is_the_logarithm(dtype, atol, level, x64):
    basis = data.unitary(9, is_complex="complex" in dtype)
    loss = (basis * np.linspace(0, 1, 9)) @ data.adjoint(basis)
    real = np.finfo(dtype).dtype
    logs = jax.jit(shifted_logarithms)(
        loss.astype(dtype), real.type(level), reference.RATES.astype(real)
    )
    for rate, log in zip(reference.RATES, np.asarray(logs), strict=True):
        close(log, reference.apply(np.log1p, rate * (level * np.eye(9) - loss)), 2 * rate * atol)
