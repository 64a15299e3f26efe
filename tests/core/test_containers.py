"""Input in any container gives what a fresh, plain array gives, at every entry point."""

import decimal
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import matrix_online as mo
from matrix_online._inputs import containers
from matrix_online._inputs.arrays import as_floats, for_device
from tests.support import data
from tests.support.checking import close, same_trees

ADAHEDGE, PCA = mo.AdaHedge(2), mo.StreamingPCA(2, 1)
HALF = np.eye(2) / 2
ROWS = np.array([[3, 4], [-3, -4], [-9999, 4], [3, 4], [-3, -4]])


def refillable(shape):
    """JAX reads such a buffer in place, and possibly after the call has returned."""
    return containers.aligned(np.zeros, shape, np.float32)


def hide_first(array):
    """The same valid numbers, with the first one masked."""
    array = np.asarray(array)
    return np.ma.masked_array(array, np.arange(array.size).reshape(array.shape) == 0)


def test_a_buffer_that_is_refilled_for_each_step():
    rows, buffer = data.gaussian((300, 2)).astype(np.float32), refillable((2,))
    refilled = fresh = PCA.init()
    for row in rows:
        buffer[:] = row
        refilled, _ = PCA.step(refilled, buffer)
    for row in rows:
        fresh, _ = PCA.step(fresh, row.copy())
    same_trees(refilled, fresh)


@pytest.mark.parametrize("shape", [(2, 2), (200, 200)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64, np.int32])
def test_the_device_never_shares_the_callers_memory(shape, dtype):
    buffer = containers.aligned(np.zeros, shape, dtype)
    on_device = [jax.device_put(read(buffer)) for read in (as_floats, for_device)]
    buffer[...] = 1
    assert not any(np.asarray(array).any() for array in on_device)


@pytest.mark.parametrize(
    "contain", [lambda x: x, list, lambda x: [list(row) for row in x], lambda x: iter([x])]
)
def test_a_masked_entry_is_an_invalid_round(contain):
    state, history = mo.run(PCA, contain(np.ma.masked_equal(ROWS, -9999)), on_invalid="skip")
    assert history.valid.tolist() == [True, True, False, True, True]
    close(PCA.components(state), [[0.6, 0.8]])


def test_a_mask_that_hides_nothing_changes_nothing():
    same_trees(mo.run(PCA, np.ma.masked_equal(ROWS, 7)), mo.run(PCA, ROWS))


@pytest.mark.parametrize(
    ("learner", "loss"),
    [
        (ADAHEDGE, hide_first(HALF)),
        (ADAHEDGE, mo.LowRank(hide_first([[0.6], [0.8]]))),
        (PCA, hide_first([3.0, 4.0])),
        (mo.rotations.AdaHedge(3), (np.ones(3), hide_first(np.ones(3)))),
    ],
)
def test_step_rejects_a_masked_entry(learner, loss):
    assert learner.step(learner.init(), loss)[0].rejected == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: mo.Squint(2, prior=hide_first(HALF)),
        lambda: mo.Squint(2, loss_range=hide_first([0, 1])),
        lambda: mo.Squint(2, discount=hide_first(0.5)),
        lambda: mo.Grid(hide_first([0.5, 0.25])),
        lambda: mo.Grid([0.5, 0.25], hide_first([1, 1])),
        lambda: ADAHEDGE.regret(ADAHEDGE.init(), hide_first(HALF)),
        lambda: mo.gibbs(hide_first(HALF)),
        lambda: mo.relative_entropy(HALF, hide_first(HALF)),
        lambda: mo.commutative_product(HALF, hide_first(HALF)),
        lambda: mo.rotations.best_rotation(hide_first(np.eye(3)), np.eye(3)),
        lambda: mo.as_optax(ADAHEDGE).init(hide_first(HALF)),
        lambda: mo.simulate(ADAHEDGE, lambda key, state: hide_first(HALF), rounds=1),
    ],
)
def test_a_masked_argument_is_refused_as_nan_is(call):
    with pytest.raises(ValueError, match=r"finite|must be in|must lie in"):
        call()


def test_a_masked_query_gives_nan():
    state = mo.run(PCA, ROWS[:2])[0]
    assert np.isnan(PCA.transform(state, hide_first(ROWS[:2]))[:, 0]).tolist() == [True, False]
    assert np.isnan(mo.regret_matrix(HALF, hide_first(HALF))).any()


def test_a_masked_memory_map_is_filled_a_window_at_a_time(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (400_000, 2, 2))
    mapped[5, 0, 0] = -9999
    losses = np.ma.masked_equal(mapped, -9999, copy=False)
    mo.run(ADAHEDGE, np.zeros((5000, 2, 2), np.float32), solver="scan")  # compiles
    tracemalloc.start()
    with pytest.raises(mo.InvalidLossError, match=r"Round 5: .*not finite"):
        mo.run(ADAHEDGE, losses, solver="scan")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 4


@pytest.mark.parametrize(
    "contain", [lambda x: x, pd.DataFrame.to_numpy, lambda x: [row for _, row in x.iterrows()]]
)
@pytest.mark.parametrize(
    "columns",
    [
        {"a": pd.array([3, None, 1], "Int64"), "b": pd.array([4, 1, 0.5], "Float64")},
        {"a": [True, None, False], "b": [4, 1, decimal.Decimal("0.5")]},
    ],
)
def test_a_frame_with_nullable_or_mixed_columns_is_a_float_frame(columns, contain):
    frame = pd.DataFrame(columns)
    floats = np.array([[float(frame.a[0]), 4], [np.nan, 1], [float(frame.a[2]), 0.5]])
    expected = mo.run(PCA, floats, on_invalid="skip")
    same_trees(mo.run(PCA, contain(frame), on_invalid="skip"), expected)


class Operator:
    """As much of a `qutip.Qobj` as matters here."""

    def __getitem__(self, index):
        return HALF[index]

    def full(self):
        return HALF


class Loader:
    def __iter__(self):
        yield HALF[None]


@pytest.mark.parametrize(
    ("losses", "way_out"),
    [
        (scipy.sparse.csr_array(HALF), r"\.toarray\(\)"),
        ([scipy.sparse.csr_matrix(HALF)], r"\.toarray\(\)"),
        ([Operator(), Operator()], r"got Operator. .*\.full\(\)"),
        (Loader(), r"iter\(\.\.\.\)"),
        ([iter(HALF)], r"list\(\.\.\.\)"),
        (pd.DataFrame({"a": [1], "b": ["2"]}), "select_dtypes"),
        (None, "got NoneType"),
    ],
)
def test_what_is_no_array_gets_a_way_out(losses, way_out):
    with pytest.raises(TypeError, match=way_out):
        mo.run(ADAHEDGE, losses)


def test_a_size_that_no_machine_could_hold():
    with pytest.raises(ValueError, match=r"dim must be at most .* SketchedPCA"):
        mo.Squint(10**10)


@pytest.mark.lenient
def test_the_optimiser_rejects_a_masked_gradient():
    optimiser, params = mo.as_optax(ADAHEDGE), np.float32(HALF)
    update, state = optimiser.update(hide_first(params), optimiser.init(params), params)
    assert state.rejected == 1
    assert not update.any()


def test_lists_may_hold_tracers():
    W = jax.jit(lambda x: mo.gibbs([[x, 0.0], [0.0, x]]))(jnp.float32(1))
    close(W, HALF)
