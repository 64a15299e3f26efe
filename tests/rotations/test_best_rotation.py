import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import matrix_online as mo
from matrix_online import rotations as R
from tests.support import checking, data
from tests.support.checking import assert_rotation, close


def degrees_between(a, b):
    return np.degrees(Rotation.from_matrix(np.asarray(a, float) @ b.T).magnitude())


def best_of(xs, ys, weights=None):
    """Filled up to 20 pairs that are not read, so that these tests share their programs."""
    weights, missing = np.ones(len(xs)) if weights is None else weights, 20 - len(xs)
    xs, ys = (np.vstack([v, np.full((missing, len(v[0])), np.nan)]) for v in (xs, ys))
    return np.asarray(R.best_rotation(xs, ys, np.r_[weights, np.zeros(missing)]))


def test_with_weights_it_is_scipys_at_any_scale():
    (xs, ys), rng = data.pairs(15, 3), np.random.default_rng(0)
    weights = rng.exponential(size=15)
    expected = Rotation.align_vectors(ys, xs, weights)[0].as_matrix()
    close(best_of(xs, ys, weights), expected)
    for size in (1e-300, 1e-40, 1e50, 1e300):
        close(best_of(size * xs, ys / size, size * weights), expected)


@pytest.mark.parametrize(
    ("weight", "message"), [(-1, "must not be negative"), (np.inf, "must be finite")]
)
def test_bad_weights(weight, message):
    (xs, ys), weights = data.pairs(20, 3), np.r_[weight, np.ones(19)]
    with pytest.raises(ValueError, match=f"weights {message}"):
        R.best_rotation(xs, ys, weights)
    assert np.isnan(jax.jit(R.best_rotation)(xs, ys, weights)).all()


@pytest.mark.parametrize("degrees", [0.1, 1, 10, 30])
def test_a_narrow_field_of_view(degrees):
    for seed in range(20):
        across = np.random.default_rng(seed).uniform(-0.5, 0.5, (20, 2)) * np.radians(degrees)
        xs, truth = np.c_[across, np.ones(20)] @ data.rotation(3, seed + 50), data.rotation(3, seed)
        assert degrees_between(best_of(xs, xs @ truth.T), truth) < 0.01


def test_a_tie_goes_to_the_smallest_turn():
    for seed in range(20):
        x, y = data.unit(data.gaussian((2, 3), seed))
        close(best_of([x], [x]), np.eye(3))
        shortest = Rotation.from_rotvec(data.unit(np.cross(x, y)) * np.arccos(x @ y)).as_matrix()
        close(best_of([x], [y]), shortest, 1e-4)
        aside = np.cross(x, y)
        close(best_of([x, x, -3 * x], [y + aside, y - aside, -y]), shortest, 1e-4)

        # For a mirror, every turn about an axis in its plane is best, and so is no turn.
        basis = data.rotation(3, seed)
        close(best_of(basis, basis * [[1], [1], [-1]]), np.eye(3))
        close(best_of(basis, basis * [[1], [1], [-1]], [3, 1, 1]), np.eye(3))

    learner = R.AdaHedge(3)
    close(learner.rotation(learner.step(learner.init(), (x, y))[0]), shortest, 1e-4)


def test_a_tie_in_more_dimensions():
    x, y = data.unit(data.gaussian((2, 5)))
    rotation = best_of([x], [y])
    assert_rotation(rotation)
    close(rotation @ x, y)
    close(np.trace(rotation), 3 + 2 * x @ y)  # it turns in the plane of x and y alone


def test_the_smallest_turn_has_its_derivative(x64):
    x, y, direction = data.gaussian((3, 1, 3))
    probe = data.gaussian((3, 3), 1)
    checking.check_derivatives(lambda y: (R.best_rotation(x, y) * probe).sum(), y, direction)


def test_a_long_stack_of_pairs():
    """From 4,096 vectors on, jax 0.11 once made these NaN."""
    xs, ys = data.pairs(5000, 3)
    expected = Rotation.align_vectors(ys, xs)[0].as_matrix()
    close(R.best_rotation(xs, ys, np.ones(5000)), expected, 1e-4)
    learner = R.AdaHedge(3)
    close(learner.rotation(mo.run(learner, (xs, ys))[0]), expected, 1e-4)
