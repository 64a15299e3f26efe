import jax
import jaxlib.version
import numpy as np
import pytest

from matrix_online._linalg.singular import reverses_orientation, svd, with_values
from tests.support import checking, data
from tests.support.checking import assert_rotation, close


def test_the_library_solver_gets_entries_near_one(monkeypatch):
    """A solver that squares its input, as a TPU's does, must not overflow or underflow."""

    def through_squares(m):
        squares, right = jax.numpy.linalg.eigh(m.T @ m)
        values, right = squares[::-1] ** 0.5, right[:, ::-1]
        return m @ right / values[None, :], values, right.T

    monkeypatch.setattr(jax.numpy.linalg, "svd", through_squares)
    m, decompose = data.rotation(4) * [3, 2, 1, -1.5], jax.jit(lambda m: svd(m, True))
    for size in (1e-30, 1, 1e30):
        parts = decompose(size * m)
        close(parts.values / size, [3, 2, 1.5, -1])
        close(with_values(parts, parts.values) / size, m)
        assert_rotation(parts.left @ parts.right.T)


@pytest.mark.skipif(jaxlib.version.__version_info__ >= (0, 11, 2), reason="later ones cannot hang")
@pytest.mark.parametrize("function", [lambda m: svd(m, True), reverses_orientation])
def test_lapack_never_gets_a_batch(function):
    program = checking.lowered_for("cpu", jax.vmap(function), np.zeros((7, 5, 5), np.float32))
    calls = [line for line in program.splitlines() if "custom_call @lapack" in line]
    assert calls
    assert not any("tensor<7x" in line for line in calls)
