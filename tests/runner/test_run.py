import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._inputs import containers
from matrix_online._runner import loop, traced
from tests.support import checking, data
from tests.support.checking import close, same_results, same_trees
from tests.support.zoo import CASES, DENSITY_KINDS

pytestmark = pytest.mark.further("kind", "path", "every")

LEARNER = mo.Squint(2)  # its rounds are in the kernel, so it compiles quickly
PLAIN = mo.Hedge(2, method="eigh")
# A learner and a solver for each path.
PATHS = {
    "kernel": (LEARNER, "auto"),
    "scan": (PLAIN, "scan"),
    "blocks": (PLAIN, "parallel"),
    "lanes": (mo.AdaHedge(2), "parallel"),
}
LOSSES = data.losses(9000, 2).astype(np.float32)  # more than two chunks


def in_chunks(losses, *cuts):
    return iter(np.split(losses, cuts))


def counters(learner, state):
    return {"rounds": state.rounds, "play": state.play}


def test_history_holds_the_loss_of_the_play_chosen_before():
    state, plays = jax.lax.scan(LEARNER.step, LEARNER.init(), LOSSES[:20])
    history = mo.run(LEARNER, LOSSES[:20])[1]
    close(history.loss[1:], np.einsum("tij,tij->t", plays[:-1], LOSSES[1:20]))
    assert history.valid.all()
    assert history.records is None
    best = np.linalg.eigvalsh(LOSSES[:20].sum(0))[0]
    close(LEARNER.regret(state), np.sum(np.asarray(history.loss)) - best)


def test_memory_maps_and_uneven_chunks_share_one_program(tmp_path):
    np.save(tmp_path / "losses.npy", LOSSES)
    mapped, on_device = np.load(tmp_path / "losses.npy", mmap_mode="r"), jnp.asarray(LOSSES)
    expected = mo.run(LEARNER, LOSSES, solver="scan")
    with checking.compilations() as compiled:
        for losses in (mapped, on_device, in_chunks(LOSSES, 1, 1, 8, 100, 5000)):
            same_trees(mo.run(LEARNER, losses, solver="scan"), expected)
    slicing = [] if jax.default_backend() == "cpu" else ["jit(take)"]  # there, the device cuts
    assert [program["fun_name"] for program in compiled] in ([], slicing)


@pytest.mark.slow
def test_host_memory_does_not_grow_beyond_the_history():
    learner, chunk = mo.Squint(16), data.losses(100, 16).astype(np.float32)

    def peak(chunks):
        tracemalloc.start()
        mo.run(learner, (chunk.copy() for _ in range(chunks)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(200) - peak(20) < 180 * chunk.nbytes / 4


@pytest.mark.parametrize("kind", DENSITY_KINDS)
@pytest.mark.parametrize("empty", [lambda: np.zeros((0, 3, 3)), list, lambda: iter([])])
def test_an_empty_stream(kind, empty):
    learner = kind(3)
    for run in (mo.run, lambda learner, x: jax.jit(lambda: mo.run(learner, x))()):
        state, history = run(learner, empty())
        same_trees(state, learner.init())
        assert history.loss.shape == history.valid.shape == (0,)
        assert learner.regret(state) == 0


@pytest.mark.parametrize(
    ("path", "every"),
    [
        *(("kernel", every) for every in (1, 7, 5000, 10_000)),
        ("scan", 7),
        ("blocks", 1500),
        ("lanes", 70),
    ],
)
def test_records_come_after_every_nth_round_of_the_call(path, every):
    learner, solver = PATHS[path]
    start = mo.run(learner, LOSSES[:3], solver=solver)[0]
    end, plays = jax.lax.scan(learner.step, start, LOSSES)

    def run(losses):
        options = {"record": counters, "record_every": every, "solver": solver}
        return mo.run(learner, losses, state=start, **options)

    for state, history in (run(in_chunks(LOSSES, 10, 13)), jax.jit(run)(LOSSES)):
        close(history.records["rounds"], 3 + np.arange(every, 9001, every), 0)
        close(history.records["play"], plays[every - 1 :: every])
        close(history.loss[1:], np.einsum("tij,tij->t", plays[:-1], LOSSES[1:]))
        assert state.rounds == end.rounds


def test_a_record_is_computed_only_when_it_is_due():
    seen = []

    def record(learner, state):
        jax.debug.callback(seen.append, state.rounds)

    mo.run(LEARNER, in_chunks(LOSSES, 10, 13), record=record, record_every=2000)
    jax.effects_barrier()
    assert seen == [2000, 4000, 6000, 8000]


@pytest.mark.parametrize("path", PATHS)
def test_an_invalid_round_loses_nothing(path):
    (learner, solver), losses = PATHS[path], LOSSES.copy()
    losses[5000, 0, 1] += 0.1
    with pytest.raises(mo.InvalidLossError, match=r"Round 5000: .*not Hermitian") as caught:
        mo.run(learner, in_chunks(losses, 70), solver=solver)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.round == len(error.history.loss) == error.state.rounds == 5000
    assert error.state.rejected == 0
    resumed = mo.run(learner, losses[5001:], state=error.state, solver=solver)[0]

    skipped, history = mo.run(learner, losses, on_invalid="skip", solver=solver)
    same_results(learner, skipped, resumed._replace(rejected=np.int32(1)))
    assert np.flatnonzero(~history.valid) == np.flatnonzero(np.isnan(history.loss)) == [5000]


def test_a_misshapen_later_chunk_loses_nothing():
    with pytest.raises(mo.InvalidLossError, match=r"Round 5: .*shape \(T, 2, 2\)") as caught:
        mo.run(LEARNER, iter([LOSSES[:5], LOSSES[5]]))
    same_trees(caught.value.state, mo.run(LEARNER, LOSSES[:5])[0])


def test_under_a_trace_an_invalid_round_makes_its_stream_nan_unless_it_is_skipped():
    streams = np.stack(2 * [LOSSES[:4099]])  # the last chunk is padded, and padding is not a round
    streams[1, 4000] = 9 * np.eye(2)

    def run(losses, **options):
        state, history = mo.run(LEARNER, losses, record=counters, record_every=2000, **options)
        return state, history, LEARNER.regret(state), LEARNER.bound(state)

    state, history, regret, bound = jax.jit(jax.vmap(run))(streams)
    assert np.isnan([state.play[:, 0, 0], regret, bound]).tolist() == 3 * [[False, True]]
    assert np.argwhere(~history.valid).tolist() == [[1, 4000]]
    assert np.isnan(history.loss).sum(1).tolist() == [0, 99]
    assert np.isfinite(history.records["play"]).all()  # both are from before it
    with pytest.raises(mo.InvalidLossError, match="earlier run under jit"):
        mo.run(LEARNER, LOSSES, state=jax.tree.map(lambda x: x[1], state))

    state, history = jax.jit(lambda: mo.run(LEARNER, streams[1], on_invalid="skip"))()
    assert (state.rounds, state.rejected, np.isnan(history.loss).sum()) == (4098, 1, 1)
    assert np.isfinite(state.play).all()
    with pytest.raises(ValueError, match="cannot work under jit"):
        jax.jit(lambda x: mo.run(LEARNER, x, on_invalid="raise"))(LOSSES)


def test_later_records_and_derivatives_are_nan_too():
    def total(size):
        history = mo.run(
            PLAIN, size * LOSSES[:4] * np.float32([1, 1, 99, 1])[:, None, None], record=counters
        )[1]
        return history.records["play"][-1, 0, 0], history.records["play"][:, 0, 0]

    slope, records = jax.jit(jax.grad(total, has_aux=True))(1.0)
    assert np.isnan(slope)
    assert np.isnan(records).tolist() == [False, False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_no_learner_answers_from_a_state_that_a_traced_run_made_nan(name):
    learner = CASES[name].learner
    spoilt = jax.jit(lambda: traced._nan_where(jnp.array(True), learner.init()))()
    assert not np.isfinite(checking.summaries(learner, spoilt)).any()  # a sketch's bound is inf


def test_an_export_takes_any_number_of_streams_and_says_why_not_of_rounds():
    def export(shape):
        losses = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
        return jax.export.export(jax.jit(jax.vmap(lambda x: mo.run(PLAIN, x)[1].loss)))(losses)

    paid = export("b, 5, 2, 2").call(LOSSES[:15].reshape(3, 5, 2, 2))
    close(paid[2], mo.run(PLAIN, LOSSES[10:15])[1].loss)
    with pytest.raises(ValueError, match=r"cannot be symbolic.*lax\.scan"):
        export("3, t, 2, 2")


def huge(learner, state):
    return jnp.zeros((10**5, 10**5))


def mirror(key, state):
    return state.play


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mo.run(LEARNER, iter([LOSSES]), record=huge), "One record would take 37 GiB"),
        (lambda: mo.simulate(LEARNER, mirror, rounds=10**10, record=counters), "233 GiB"),
        (lambda: jax.jit(lambda: mo.simulate(LEARNER, mirror, rounds=10**10))(), "47 GiB"),
    ],
)
def test_a_history_past_the_limit_is_refused_at_once(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_record_may_close_over_a_tracer():
    def regrets(comparator):
        record = lambda learner, state: learner.regret(state, comparator)  # noqa: E731
        return mo.run(LEARNER, LOSSES[:4], record=record)[1].records

    close(jax.vmap(regrets)(data.TURNING)[1], regrets(data.TURNING[1]))


def test_the_progress_bar(capsys):
    mo.run(LEARNER, LOSSES[:50])
    assert capsys.readouterr().err == ""
    mo.run(LEARNER, LOSSES[:50], progress=True)
    assert "50/50" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="no progress bar"):
        jax.eval_shape(lambda x: mo.run(LEARNER, x, progress=True), LOSSES)


def test_arrays_on_an_accelerator_are_cut_there(monkeypatch):
    expected = mo.run(PLAIN, LOSSES, solver="scan")
    monkeypatch.setattr("matrix_online._backend.tuning.default_platform", lambda: "cuda")
    same_trees(mo.run(PLAIN, jnp.asarray(LOSSES), solver="scan"), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_iterator_may_refill_one_buffer(dtype):
    def chunks():
        buffer = containers.aligned(np.zeros, (10, 2, 2), dtype)
        for chunk in np.split(LOSSES[:30], 3):
            buffer[:] = chunk
            yield buffer

    expected = mo.run(LEARNER, LOSSES[:30])[0]
    same_trees(mo.run(LEARNER, chunks())[0], expected)
    same_results(LEARNER, jax.jit(lambda: mo.run(LEARNER, chunks())[0])(), expected)


@pytest.mark.parametrize(
    ("learner", "rounds"),
    [(LEARNER, iter(LOSSES)), (mo.rotations.AdaHedge(3), zip(*data.pairs(4, 3), strict=True))],
)
def test_an_iterator_of_single_rounds_gets_a_way_out(learner, rounds):
    with pytest.raises(ValueError, match=r"read as chunks.*list\(\.\.\.\)"):
        mo.run(learner, rounds)


def test_large_records_take_memory_in_proportion(monkeypatch):
    def record(learner, state):
        return jnp.full(50_000, state.rounds, jnp.float32)

    def watched(job, call, done):
        assert call.results[2].nbytes < 5e6
        return collect(job, call, done)

    collect = loop._collect
    monkeypatch.setattr(loop, "_collect", watched)
    for _, history in (
        mo.run(LEARNER, LOSSES[:50], record=record),
        mo.simulate(LEARNER, mirror, rounds=50, record=record),
    ):
        close(history.records[:, -1], np.arange(1, 51), 0)


@pytest.mark.parametrize("path", PATHS)
def test_a_valid_run_passes_debug_nans(path):
    learner, solver = PATHS[path]
    with jax.debug_nans():
        assert mo.run(learner, LOSSES[:1500], solver=solver)[1].valid.all()


def test_run_refuses_an_override_of_step():
    calls = []

    class Counting(mo.Squint):
        def step(self, state, loss):
            calls.append(loss)
            return super().step(state, loss)

    learner = Counting(2)
    state = learner.init()
    for loss in LOSSES[:3]:
        state, _ = learner.step(state, loss)
    assert len(calls) == state.rounds == 3
    with pytest.raises(TypeError, match=r"Counting overrides step.*Custom"):
        mo.run(learner, [])
    with pytest.raises(TypeError, match="Custom"):
        mo.simulate(learner, mirror, rounds=0)
    assert mo.run(mo.Optimistic(2), [])[0].rounds == 0  # the library's own override is no fault
