"""`SketchedAdaHedge` against the dense learner, against adversaries, and on long rows."""

import functools
import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._linalg import spectral
from tests.support import data, reference
from tests.support.checking import close, equations, same_trees, slow

LEARNER = mo.SketchedAdaHedge(24, size=4)


def gains(factors):
    return mo.LowRank(factors, scale=-1)


def leaning(rounds, dim, seed=0):
    return np.float32(data.gaussian((rounds, dim, 1), seed) / np.arange(1, dim + 1)[:, None])


def as_matrix(F):
    F = np.asarray(F)
    return F @ data.adjoint(F) + (1 - np.vdot(F, F).real) * np.eye(len(F)) / len(F)


@pytest.mark.parametrize("dtype", ["float32", *map(slow, ["complex128", "float64", "complex64"])])
@pytest.mark.parametrize("solver", ["auto", "scan"])
def test_it_is_adahedge_on_a_stream_of_low_rank(dtype, solver):
    is_complex, is_double = "complex" in dtype, dtype in ("float64", "complex128")
    X = data.gaussian((24, 3), 1, is_complex) @ data.gaussian((100, 3, 2), 2, is_complex) / 8
    expected = reference.expected(mo.AdaHedge(24), 3 * np.eye(24) - 0.5 * X @ data.adjoint(X))
    with jax.enable_x64(is_double):
        state, history = mo.run(LEARNER, mo.LowRank(X.astype(dtype), -0.5, 3), solver=solver)
        summaries = LEARNER.regret(state), LEARNER.bound(state), LEARNER.leak(state)
    tolerance = 1e-11 if is_double else 2e-5
    assert state.play.dtype == dtype
    close(as_matrix(state.play), expected.play, tolerance)
    close(history.loss, expected.paid, tolerance)
    close(summaries, [expected.regret, expected.bound, 0], 20 * tolerance)
    assert (np.diff(np.linalg.norm(state.play, axis=0)) <= 0).all()


def hidden(key, state):
    """Of five fixed axes, a direction that the play's factor does not cover."""
    return jnp.pad(jnp.linalg.svd(state.play[:5])[0][:, -1], (0, 19))


ADVERSARIES = {
    "hidden": hidden,
    "the runner-up": lambda key, state: jnp.where(
        state.rounds < 9, hidden(key, state), state.play[:, 1]
    ),
    "away from the leader": lambda key, state: (
        jax.random.normal(key, (24,)) * (1 - 20 * state.play[:, 0] ** 2)
    ),
    "hidden, but for one axis": lambda key, state: (
        hidden(key, state) + jnp.eye(24)[7] * (state.rounds % 3 == 0)
    ),
    "growing": lambda key, state: hidden(key, state) + 1e-3 * jax.random.normal(key, (24,)),
}


@pytest.mark.lenient
@pytest.mark.parametrize("dtype", ["float32", slow("float64")])
def test_the_true_regret_is_under_the_regret_and_that_under_the_bound(dtype):
    @jax.jit
    def play(which):
        def one_round(state, key):
            x = jax.lax.switch(which, list(ADVERSARIES.values()), key, state)[:, None]
            x = x / jnp.linalg.norm(x) * jnp.where(which == 4, 1.01**state.rounds, 1)
            new, _ = LEARNER.step(state, gains(x))
            return new, (x, state.play, LEARNER.regret(new), LEARNER.bound(new))

        return jax.lax.scan(one_round, LEARNER.init(), jax.random.split(jax.random.key(0), 1500))

    for which, name in enumerate(ADVERSARIES):
        with jax.enable_x64(dtype == "float64"):
            state, records = jax.device_get(play(which))
        x, plays, regrets, bounds = map(np.float64, records)
        best = np.linalg.eigvalsh(np.cumsum(x @ x.mT, 0))[:, -1]
        true = best - np.cumsum(x.mT @ np.array([as_matrix(F) for F in plays]) @ x)
        assert state.rounds == 1500, name
        assert (true <= regrets + 100 * np.finfo(np.float64).eps * best).all(), name
        assert (regrets <= bounds).all(), name
        if name == "hidden":  # no learner of this size can do better
            assert true[-1] > 0.99 * 1500 * (1 / 5 - 1 / 24)
            assert state.private.leak.total > 100


@pytest.mark.slow
@pytest.mark.parametrize("second", [0.5, 1], ids=["a gap", "a tie"])
def test_a_million_rounds_in_single_precision(second):
    scales = np.append([1, second], np.full(62, 0.15))
    rows = data.unit(data.gaussian((10**6, 64)) * scales) @ data.unitary(64)
    rows, learner = np.float32(rows), mo.SketchedAdaHedge(64, size=8)
    state, history = mo.run(learner, gains(rows[..., None]))
    best = np.linalg.eigvalsh(np.float64(rows).T @ rows)[-1]
    true = best + np.float64(history.loss).sum()
    assert true <= learner.regret(state) <= min(true + 3, learner.bound(state))
    assert learner.bound(state) < (25 if second < 1 else 500)


def test_blocks_equal_steps_with_invalid_rounds_among_them():
    X = leaning(100, 24)
    X[[0, 31, 32, 77], 5], X[50] = np.array([[np.nan], [np.inf], [1e30], [-np.inf]]), 0
    stepped, plays = jax.lax.scan(LEARNER.step, LEARNER.init(), gains(X))
    state, history = mo.run(LEARNER, gains(X), on_invalid="skip")
    assert (state.rounds, state.rejected) == (stepped.rounds, stepped.rejected) == (96, 4)
    assert (history.valid == np.isfinite(plays).all((1, 2))).all()
    close(as_matrix(state.play), as_matrix(stepped.play))
    close(LEARNER.bound(state), LEARNER.bound(stepped), 1e-3)
    kept, _ = mo.run(LEARNER, gains(X[31:33]), state=state, on_invalid="skip")
    same_trees(kept, state._replace(rejected=np.int32(6)))


@pytest.mark.parametrize("power", [-40, 50])
def test_the_scale_does_not_matter(power):
    X = leaning(100, 24)
    state, scaled = (mo.run(LEARNER, gains(x))[0] for x in (X, 2.0**power * X))
    close(as_matrix(scaled.play), as_matrix(state.play))
    close(LEARNER.bound(scaled) / 4.0**power, LEARNER.bound(state), 1e-3)


@pytest.mark.parametrize(("size", "cause"), [(1e-18, "too small"), (1e19, "overflow")])
def test_a_scale_beyond_the_dtype_is_named(size, cause):
    with pytest.raises(mo.InvalidLossError, match=cause):
        mo.run(LEARNER, gains(np.full((9, 24, 1), size / 5)))


def test_eigenvectors_that_are_a_little_too_long_add_no_regret(monkeypatch):
    def too_long(matrix, method):
        values, vectors = spectral.decompose(matrix, method)
        return spectral.Spectrum(values, vectors * (1 + 1e-6))

    monkeypatch.setattr("matrix_online._linalg.gram.decompose", too_long)
    learner, rows = mo.SketchedAdaHedge(25, size=24), leaning(500, 24)[..., 0]  # a size of its own
    state, history = mo.run(learner, gains(np.pad(rows, [(0, 0), (0, 1)])[..., None]))
    best = np.linalg.eigvalsh(np.float64(rows).T @ rows)[-1]
    close(learner.regret(state), history.loss.sum() + best, 1e-3)


def test_long_rows_from_a_memory_map_or_an_iterator_in_bounded_memory(tmp_path):
    """They are played in slabs. Their first 24 entries alone give the same first column."""
    dim, short = 20_000, leaning(500, 24)
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (500, dim, 1))
    places = np.linspace(0, dim - 1, 24).astype(int)
    rows[:, places] = short
    learner = mo.SketchedAdaHedge(dim, size=24)
    state, history = mo.run(learner, (gains(rows[i : i + 50]) for i in range(0, 500, 50)))
    tracemalloc.start()
    mapped, _ = mo.run(learner, gains(rows))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3
    best = np.linalg.eigh(np.float64(short[..., 0]).T @ short[..., 0])
    close(learner.regret(state), history.loss.sum() + best.eigenvalues[-1], 1e-3)
    for found in (state, mapped):
        close(abs(np.asarray(found.play)[places, 0] @ best.eigenvectors[:, -1]), 1, 1e-4)


def test_no_array_is_square_and_two_passes_serve_a_block():
    learner = mo.SketchedAdaHedge(5000, size=32)
    run = functools.partial(mo.run, learner)
    found = equations(lambda X: run(gains(X)), jax.ShapeDtypeStruct((32, 5000, 1), "float32"))
    assert max(x.aval.size for step in found for x in step.outvars) == 5000 * 32
    products = [x for x in found if x.primitive.name == "dot_general"]
    assert sum(5000 in x.invars[0].aval.shape for x in products) == 3 + 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: mo.run(LEARNER, np.zeros((3, 24, 24))),
            TypeError,
            "For dense losses, use AdaHedge",
        ),
        (lambda: LEARNER.step(LEARNER.init(), np.zeros(24)), TypeError, "LowRank(X, scale=-1)"),
        (lambda: mo.run(LEARNER, mo.LowRank(np.ones((3, 24, 1)))), ValueError, "pass scale=-1"),
        (lambda: mo.run(LEARNER, gains(np.ones((3, 24, 21)))), ValueError, "Lower size"),
        (lambda: mo.SketchedAdaHedge(64), ValueError, "Lower size; or use AdaHedge"),
        (lambda: LEARNER.bound(LEARNER.init(), np.eye(24) / 24), ValueError, "must be None"),
        (lambda: mo.AdaHedge(10**5), ValueError, "SketchedAdaHedge"),
        (lambda: mo.Tracking(16_000).init(), ValueError, "SketchedAdaHedge"),
    ],
)
def test_misuse_names_the_way_out(call, error, message):
    with pytest.raises(error, match=re.escape(message)):
        call()
