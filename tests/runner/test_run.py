import pickle
import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._inputs import containers
from matrix_online._runner import driver
from tests.support import checking, data
from tests.support.checking import close, same_results, same_trees
from tests.support.zoo import DENSITY_KINDS

LEARNER = mo.Hedge(2)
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
    assert not compiled


@pytest.mark.slow
def test_host_memory_does_not_grow_beyond_the_history():
    learner, chunk = mo.Hedge(16), data.losses(100, 16).astype(np.float32)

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


@pytest.mark.parametrize("every", [1, 7, 5000, 10_000])
def test_records_come_after_every_nth_round_of_the_call(every):
    start = mo.run(LEARNER, LOSSES[:3])[0]
    plays = jax.lax.scan(LEARNER.step, start, LOSSES)[1]

    def run(losses):
        return mo.run(LEARNER, losses, state=start, record=counters, record_every=every)[1].records

    for records in (run(in_chunks(LOSSES, 10, 13)), jax.jit(run)(LOSSES)):
        close(records["rounds"], 3 + np.arange(every, 9001, every), 0)
        close(records["play"], plays[every - 1 :: every])


@pytest.mark.parametrize("solver", ["scan", "parallel"])
def test_an_invalid_round_loses_nothing(solver):
    losses = LOSSES.copy()
    losses[5000, 0, 1] += 0.1
    with pytest.raises(mo.InvalidLossError, match=r"Round 5000: .*not Hermitian") as caught:
        mo.run(LEARNER, in_chunks(losses, 70), solver=solver)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.round == len(error.history.loss) == error.state.rounds == 5000
    resumed = mo.run(LEARNER, losses[5001:], state=error.state, solver=solver)[0]

    skipped, history = mo.run(LEARNER, losses, on_invalid="skip", solver=solver)
    same_results(LEARNER, skipped, resumed._replace(rejected=np.int32(1)))
    assert np.flatnonzero(~history.valid) == np.flatnonzero(np.isnan(history.loss)) == [5000]


def test_a_misshapen_later_chunk_loses_nothing():
    with pytest.raises(mo.InvalidLossError, match=r"Round 5: .*shape \(T, 2, 2\)") as caught:
        mo.run(LEARNER, iter([LOSSES[:5], LOSSES[5]]))
    same_trees(caught.value.state, mo.run(LEARNER, LOSSES[:5])[0])


def test_under_a_trace_auto_skips_and_raise_is_refused():
    losses = LOSSES[:4099].copy()  # the last chunk is padded, and padding is not a round
    losses[-1] = np.nan
    state, history = jax.jit(lambda: mo.run(LEARNER, losses))()
    assert (state.rounds, state.rejected, history.valid[-1]) == (4098, 1, False)
    with pytest.raises(ValueError, match="cannot work under jit"):
        jax.jit(lambda x: mo.run(LEARNER, x, on_invalid="raise"))(losses)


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
    expected = mo.run(LEARNER, LOSSES, solver="scan")
    monkeypatch.setattr("matrix_online._backend.tuning.default_platform", lambda: "cuda")
    same_trees(mo.run(LEARNER, jnp.asarray(LOSSES), solver="scan"), expected)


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

    def watched(call, options):
        assert call.progress.records.nbytes < 5e6
        return collect(call, options)

    collect = driver._collect
    monkeypatch.setattr(driver, "_collect", watched)
    for _, history in (
        mo.run(LEARNER, LOSSES[:50], record=record),
        mo.simulate(LEARNER, lambda key, state: state.play, rounds=50, record=record),
    ):
        close(history.records[:, -1], np.arange(1, 51), 0)


@pytest.mark.parametrize("solver", ["auto", "scan", "parallel"])
def test_a_valid_run_passes_debug_nans(solver):
    with jax.debug_nans():
        assert mo.run(LEARNER, LOSSES[:1500], solver=solver)[1].valid.all()


def test_an_override_of_step_runs_every_time_and_run_warns_of_it():
    calls = []

    class Counting(mo.Hedge):
        def step(self, state, loss):
            calls.append(loss)
            return super().step(state, loss)

    learner = Counting(2)
    state = learner.init()
    for loss in LOSSES[:3]:
        state, _ = learner.step(state, loss)
    assert len(calls) == state.rounds == 3
    with pytest.warns(UserWarning, match=r"Counting overrides step.*Custom") as caught:
        mo.run(learner, [])
    with pytest.warns(UserWarning, match="Custom"):
        mo.simulate(learner, lambda key, state: state.play, rounds=0)
    assert caught[0].filename == __file__


def test_the_librarys_own_step_gives_no_warning():
    class Renamed(mo.Optimistic):
        pass

    with warnings.catch_warnings(action="error"):
        assert mo.run(mo.Optimistic(2), [])[0].rounds == mo.run(Renamed(2), [])[0].rounds == 0
