"""What every learner promises, whatever it plays."""

import dataclasses
import functools
import pickle

import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

import matrix_online as mo
from tests.support import checking
from tests.support.checking import close, same_results, same_trees, summaries
from tests.support.zoo import CASES, LARGER, ONE_A_FAMILY, cases, part

ROUNDS = 12
OTHERS = [name for name in CASES | LARGER if name not in ONE_A_FAMILY]

once_a_family = pytest.mark.parametrize("case", cases(ONE_A_FAMILY), indirect=True)


# Each learner compiles for seconds here, so `make test` takes one a family.
@pytest.fixture(params=cases(ONE_A_FAMILY) + cases(OTHERS, pytest.mark.slow))
def case(request):
    return (CASES | LARGER)[request.param]


def stands_for_its_family(case):
    return any(case is CASES[name] for name in ONE_A_FAMILY)


def test_the_zoo_has_every_learner():
    spaces = (mo, mo.rotations, mo.experimental)
    public = {getattr(space, name) for space in spaces for name in space.__all__}
    learners = {x for x in public if isinstance(x, type) and issubclass(x, mo.Learner)}
    assert learners - {mo.Learner} == {type(case.learner) for case in CASES.values()}


def test_it_is_a_frozen_pytree(case):
    learner = case.learner
    with pytest.raises(dataclasses.FrozenInstanceError):
        learner.dim = 5
    placeholders = jax.tree.map(lambda _: object(), learner)  # unflattening checks nothing
    assert jax.tree.structure(placeholders) == jax.tree.structure(learner)
    learner.step(learner.init(), part(case.stream(1), 0))
    same_trees(pickle.loads(pickle.dumps(learner)), learner)


def test_steps_and_run_agree(case):
    learner, stream = case.learner, case.stream(ROUNDS)
    state, plays = learner.init(), []
    for t in range(ROUNDS):
        state, play = learner.step(state, part(stream, t))
        same_trees(play, learner.predict(state))
        plays.append(play)
    same_results(learner, mo.run(learner, stream)[0], state)
    assert int(state.rounds) == ROUNDS
    if case.kind == "density":
        checking.assert_density([learner.init().play, *plays])


@once_a_family
def test_a_scan_of_step_agrees_and_compiles_once(case):
    learner, stream = case.learner, case.stream(ROUNDS)
    state, plays = learner.init(), []
    for t in range(ROUNDS):
        state, play = learner.step(state, part(stream, t))
        plays.append(play)
    scanned, scanned_plays = jax.lax.scan(learner.step, learner.init(), stream)
    close(scanned_plays, plays)
    same_results(learner, scanned, state)
    with checking.compilations() as compiled:
        jax.lax.scan(learner.step, state, stream)
    assert not compiled


def test_the_regret_is_under_a_finite_bound_or_none_is_claimed(case):
    learner, stream = case.learner, case.stream(ROUNDS)
    state, history = mo.run(learner, stream)
    if case.proved:
        assert learner.regret(state) <= learner.bound(state) < np.inf
    else:
        assert learner.bound(state) == np.inf
    if not case.has_regret:
        with pytest.raises(NotImplementedError, match="excess_bound"):
            learner.regret(state)
    elif case.knows_its_regret:
        close(learner.regret(state), history.loss.sum() - case.least_loss(stream), 1e-4, 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_types_are_stable(case, dtype, x64):
    learner, loss = case.learner, part(case.stream(1), 0)
    if "complex" in dtype and isinstance(loss, tuple):
        with pytest.raises(TypeError, match="dtype must be one of float32, float64"):
            learner.init(dtype)
        return
    start = jax.eval_shape(lambda: learner.init(dtype))
    state, play = jax.eval_shape(learner.step, start, loss)
    assert state == start
    assert play.dtype == dtype
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(state))
    for summary in jax.eval_shape(lambda state: summaries(learner, state), state):
        assert summary.dtype == np.finfo(dtype).dtype


def test_step_compiles_once(case):
    stream = case.stream(3)
    state, _ = case.learner.step(case.learner.init(), part(stream, 0))
    learner = case.build(0.25)
    with checking.compilations() as compiled:
        state, _ = learner.step(state, part(stream, 1))
        learner.step(jax.device_get(state), part(stream, 2))
    assert not compiled


@pytest.mark.further("case")
def test_vmap_over_streams_and_hyperparameters(case):
    settings = np.float32([0.5, 1.0])
    streams = [case.stream(ROUNDS, seed) for seed in (1, 2)]

    def summary(setting, stream):
        learner = case.build(setting)
        state, history = mo.run(learner, stream)
        return state.play, history.loss, *summaries(learner, state)

    stacked = jax.tree.map(lambda *x: np.stack(x), *streams)
    swept = jax.device_get(jax.jit(jax.vmap(summary))(settings, stacked))
    for i, stream in enumerate(streams):
        for got, expected in zip(part(swept, i), summary(float(settings[i]), stream), strict=True):
            close(got, expected, 2e-5, 2e-5)
    if case.tunable:
        assert not np.allclose(swept[1][1], summary(0.5, streams[1])[1], atol=1e-4)


def test_a_split_run_equals_an_unbroken_one(case):
    learner, stream = case.learner, case.stream(ROUNDS)
    run = functools.partial(mo.run, learner, solver="scan")
    whole, history = run(stream)
    middle, early = run(part(stream, slice(5)))
    end, late = run(part(stream, slice(5, None)), state=middle)
    same_trees(end, whole)
    same_trees(np.concatenate([early.loss, late.loss]), history.loss)


def test_a_run_refuses_a_state_that_an_invalid_round_under_jit_has_spoilt(case):
    state = jax.device_get(case.learner.init())
    spoilt = state._replace(play=state.play * np.nan, rejected=np.int32(1))
    with pytest.raises(mo.InvalidLossError, match="earlier run under jit") as caught:
        mo.run(case.learner, case.stream(ROUNDS), state=spoilt)
    assert len(mo.run(case.learner, caught.value.remaining)[1].loss) == ROUNDS


def test_checkpoints(case, tmp_path):
    learner, stream = case.learner, case.stream(ROUNDS)
    state = mo.run(learner, stream)[0]
    mo.save(tmp_path / "state.npz", learner, state)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        from_orbax = checkpointer.restore(tmp_path / "state", learner.init())
    from_flax = flax.serialization.from_bytes(learner.init(), flax.serialization.to_bytes(state))
    copies = [mo.load(tmp_path / "state.npz", learner), from_flax, from_orbax]
    for restored in copies:
        same_trees(restored, state)
    # orbax pins arrays to a device, so that each program would compile again.
    for restored in copies if stands_for_its_family(case) else copies[:2]:
        same_results(learner, restored, state, atol=0)
        same_trees(mo.run(learner, stream, state=restored), mo.run(learner, stream, state=state))


def test_no_buffer_is_held_twice(case):
    learner = case.learner
    for state in (learner.init(), learner.step(learner.init(), part(case.stream(1), 0))[0]):
        buffers = [leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(state)]
        assert len(set(buffers)) == len(buffers)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_an_invalid_loss_keeps_the_state(case, poison):
    learner, stream = case.learner, case.stream(4)
    state = mo.run(learner, part(stream, slice(2)))[0]
    jax.tree.leaves(stream)[-1][2, ..., 1] = poison
    rejected = stream[2].size // learner.dim if case.kind == "rows" else 1
    kept, play = learner.step(state, part(stream, 2))
    assert np.isnan(play).all()
    same_trees(kept, state._replace(rejected=np.int32(rejected)))
    with pytest.raises(mo.InvalidLossError, match=r"Round 2: .*not finite") as caught:
        mo.run(learner, stream)
    same_trees(caught.value.state, state)


def test_counters_saturate(case):
    learner, most = case.learner, np.int32(2**31 - 1)
    good = part(case.stream(1), 0)
    state = learner.step(learner.init(), good)[0]._replace(rounds=most, rejected=most)
    state = learner.step(state, good)[0]
    state = learner.step(state, jax.tree.map(lambda x: x * np.float32("nan"), good))[0]
    assert state.rounds == state.rejected == most


def test_products_are_exact_and_it_lowers_for_accelerators(case):
    learner, stream = case.learner, case.stream(2)

    def everything(stream):
        state, _ = jax.lax.scan(learner.step, learner.init(), stream)
        *regret, bound = summaries(learner, state)
        return sum(regret, state.play.sum()), bound

    checking.assert_exact_products(everything, stream)
    if case.differentiable:
        checking.assert_exact_products(jax.grad(everything, has_aux=True), stream)
    checking.assert_lowers_for_accelerators(everything, stream)


@pytest.mark.further("case")
def test_derivatives_from_the_start_match_finite_differences(case, x64):
    def outcome(point):
        setting, losses = point
        if case.kind == "fixed instance":
            losses = stream[0], losses[1]
        state, history = mo.run(case.build(setting), losses)
        return history.loss.sum() + state.play[0, 1]

    stream, direction = (jax.tree.map(np.float64, case.stream(5, seed)) for seed in (3, 4))
    point, direction = (jnp.array(0.6), stream), (jnp.array(0.3), direction)
    if not case.differentiable:
        with pytest.raises(NotImplementedError, match="derivative"):
            jax.eval_shape(jax.grad(outcome), point)
        return
    # Reverse mode is the transpose of the forward rules, so it tests those too.
    checking.check_derivatives(outcome, point, direction, forward=stands_for_its_family(case))
