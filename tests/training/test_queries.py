"""The mean of the plays, and the report."""

import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import matrix_online as mo
from tests.support import data
from tests.support.checking import close, same_trees
from tests.training.loops import (
    ADAHEDGE,
    AVERAGING,
    HEDGE,
    START,
    TARGET,
    G,
    follow,
    stack_of,
    train,
)


def test_the_worked_example():
    opt, W = mo.as_optax(mo.AdaHedge(2), average=True), np.eye(2, dtype=np.float32) / 2
    state = opt.init(W)
    for _ in range(3):
        W, state = follow(opt, [np.asarray(W) - data.WORKED[2]], W, state)
    close(mo.eval_params(state, W)[0], [0.306721, -0.257705])


def test_the_mean_has_squared_weights_skips_rejected_steps_and_leaves_training_alone():
    grads = data.hermitian((6, 3, 3))
    plays = [follow(mo.as_optax(HEDGE), grads[:t])[0] for t in range(7)]
    params, state = follow(AVERAGING, np.insert(grads, 2, np.nan, axis=0))
    close(params, plays[6], 1e-6)
    close(mo.eval_params(state, params), np.average(plays[:6], 0, np.arange(1, 7) ** 2), 1e-6)


def test_before_the_first_update_the_params_come_back():
    close(mo.eval_params(AVERAGING.init(START), TARGET), TARGET, 0)


def test_the_mean_keeps_moving_when_its_steps_are_below_rounding():
    params, state = follow(AVERAGING, [G])  # the mean is I/3; zero gradients keep the play
    state = state._replace(learner=state.learner._replace(rounds=jnp.int32(10**8)))
    params, state = train(AVERAGING, params, 2000, lambda W: 0 * W.sum(), state)
    moved = mo.eval_params(state, params) - START
    close(moved, (params - START) * (3 * 2000 / 10**8), 5e-8)


def test_the_mean_survives_a_checkpoint():
    params, state = follow(AVERAGING, [G, G])
    saved = flax.serialization.to_bytes(state)
    restored = flax.serialization.from_bytes(AVERAGING.init(START), saved)
    same_trees(follow(AVERAGING, [G], params, restored), follow(AVERAGING, [G], params, state))


@pytest.mark.lenient
def test_both_find_the_optimiser_inside_wrappers_and_under_jit():
    optimisers = {"mean": AVERAGING, "last": ADAHEDGE, "sgd": optax.sgd(1.0)}
    both = optax.partition(optimisers, {"a": "mean", "b": "last", "c": "sgd"})
    opt = optax.chain(optax.clip(10.0), both)
    params = {"a": [START], "b": {"w": START}, "c": np.ones(2, np.float32)}
    grads = {"a": [G], "b": {"w": G}, "c": params["c"]}
    params, state = follow(opt, [grads, grads], params)
    state = optax.ApplyIfFiniteState(0, True, 0, state)

    means = jax.jit(mo.eval_params)(state, params)
    close(means["a"][0], np.diag([0.215726, 0.471851, 0.312423]))
    same_trees((means["b"], means["c"]), (params["b"], params["c"]))
    report = jax.jit(mo.optax_report)(state, HEDGE)
    assert jax.tree.leaves((report["b"], report["c"])) == []
    close(report["a"][0].regret, 0.839922)
    assert mo.optax_report(state, mo.AdaHedge(3))["b"]["w"].regret > 0


def test_the_report_is_that_of_the_learner_on_the_scaled_gradients():
    params = stack_of(START, START, TARGET, TARGET)
    grads = [stack_of(8 * G, np.nan * G, G + 5 * np.eye(3), G), stack_of(4 * G, G, G, 0 * G)]
    report = mo.optax_report(follow(ADAHEDGE, grads, params)[1], mo.AdaHedge(3))
    close(report.rejected, [[0, 1], [0, 0]], 0)
    for i, losses in zip(np.ndindex(2, 2), [[G, G / 2], [G], [G, G], [G, 0 * G]], strict=True):
        learner = mo.AdaHedge(3, prior=0.99 * params[i] + 0.01 * START)
        state = learner.init()
        for loss in losses:  # G less its mean has the Frobenius norm 1 / sqrt(2)
            state, _ = learner.step(state, loss if i[0] else 2.25 * loss)  # from I/d, it is early
        close([report.regret[i], report.bound[i]], [learner.regret(state), learner.bound(state)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mo.eval_params(ADAHEDGE.init(START), START), "average=True"),
        (lambda: mo.eval_params(START, AVERAGING.init(START)), "holds no state of as_optax"),
        (lambda: mo.eval_params(AVERAGING.init({"a": START}), {"b": START}), r"\['a'\] is missing"),
        (lambda: mo.optax_report(ADAHEDGE.init(START), HEDGE), "learner that was given"),
        (lambda: mo.optax_report(ADAHEDGE.init(START), mo.AdaHedge(4)), "learner that was given"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
