"""The kernel under JAX's transforms, and under several threads."""

import re
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from tests.support import checking, data
from tests.support.checking import close, same_trees
from tests.support.sharded_sweep import COLLECTIVES

pytestmark = [pytest.mark.usefixtures("needs_kernel"), pytest.mark.further("kind", "learner")]


def handlers(function, *args, platform="cpu"):
    text = checking.lowered_for(platform, function, *args)
    return set(re.findall(r"custom_call @matrix_online_(\w+)", text))


@pytest.mark.parametrize(
    ("kind", "handler"),
    [
        (mo.Squint, "second_order"),
        (mo.IProd, "second_order"),
        (mo.AdaHedge, "hedge"),
        (mo.Optimistic, "hedge"),
        (mo.Tracking, "hedge"),
        (mo.Hedge, "hedge"),
        (mo.SharedSquint, "hedge"),
        (mo.LogBarrier, "decompose"),
    ],
)
def test_auto_takes_the_kernel_on_a_cpu_only(kind, handler):
    learner, loss = kind(4), np.eye(4, dtype=np.float32)
    state = jax.eval_shape(learner.init)
    assert handlers(learner.step, state, loss) == {handler}
    assert not handlers(learner.step, state, loss, platform="cuda")
    assert not handlers(kind(4, method="eigh").step, state, loss)


def test_every_way_to_run_takes_it():
    learner, losses = mo.Squint(4), np.zeros((2000, 4, 4), np.float32)
    ways = [
        lambda: mo.run(learner, losses),
        lambda: mo.run(learner, losses, record=lambda _, state: state.rounds),
        lambda: mo.simulate(learner, lambda *_: jnp.eye(4), rounds=5, key=jax.random.key(0)),
    ]
    assert [handlers(way) for way in ways] == 3 * [{"second_order"}]
    assert handlers(lambda: mo.run(learner, losses, solver="parallel")) == {"gibbs"}


@pytest.mark.parametrize("kind", [mo.AdaHedge, mo.Tracking, mo.Optimistic, mo.Hedge])
def test_losses_that_depend_on_the_play_take_whole_rounds_in_the_kernel(kind):
    learner, losses = kind(4), np.zeros((5, 4, 4), np.float32)
    state = learner.init()
    ways = [
        lambda: mo.run(learner, losses, loss_fn=lambda W, L: (W * W * L).sum(), state=state),
        lambda: mo.simulate(learner, lambda _, now: now.play, rounds=5, state=state),
    ]
    assert [handlers(way) for way in ways] == 2 * [{"hedge"}]


@pytest.mark.parametrize(
    "learner",
    [mo.AdaHedge(3), mo.Tracking(3), mo.Hedge(3), mo.rotations.Tracking(3)],
    ids=repr,
)
def test_a_run_takes_the_lanes_under_jit_and_vmap(learner):
    is_rotation = isinstance(learner, mo.rotations.Tracking)
    streams = np.zeros((2, 100, 2 if is_rotation else 3, 3), np.float32)
    assert "lanes" in handlers(jax.vmap(lambda losses: mo.run(learner, losses)), streams)


def test_the_scan_a_derivative_and_an_export_do_without_the_lanes():
    losses = np.zeros((100, 3, 3), np.float32)

    def total(losses, solver="auto"):
        return mo.run(mo.AdaHedge(3), losses, solver=solver)[1].loss.sum()

    assert handlers(lambda losses: total(losses, "scan"), losses) == {"hedge"}
    assert handlers(jax.grad(total), losses) == {"gibbs", "slope"}
    assert "@matrix_online" not in jax.export.export(jax.jit(total))(losses).mlir_module()


def test_nested_vmaps_share_inputs_and_are_one_call():
    streams = data.losses(3 * 20, 5).reshape(3, 20, 5, 5).astype(np.float32)
    discounts = np.float32([0.8, 1])

    def one(discount, losses):
        return mo.run(mo.IProd(5, discount=discount), losses)

    both = jax.jit(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))
    assert checking.lowered_for("cpu", both, discounts, streams).count("@matrix_online") == 1
    together, alone = both(discounts, streams), jax.jit(one)
    for i, j in np.ndindex(2, 3):
        same_trees(jax.tree.map(lambda x: x[i, j], together), alone(discounts[i], streams[j]))  # noqa: B023


@pytest.mark.parametrize(
    ("learner", "rounds"),
    [
        (mo.IProd(40), 30),
        (mo.AdaHedge(20), 1000),
        (mo.Tracking(5), 1000),
        (mo.Tracking(33), 30),
        (mo.Optimistic(130), 4),
    ],
)
def test_threads_change_no_bit_and_cannot_deadlock(learner, rounds):
    """One stream shares its work among threads; in a `vmap`, each stream has one thread."""
    dim = learner.dim
    streams = data.losses(2 * rounds, dim).reshape(2, rounds, dim, dim).astype(np.float32)

    @jax.jit
    def one(losses):
        state, history = mo.run(learner, losses)
        return state.private.regret, history.loss

    both = jax.jit(jax.vmap(one))
    expected = jax.tree.map(lambda *parts: np.stack(parts), *map(one, streams))
    calls = 4 * [
        lambda: both(streams),
        lambda: jax.tree.map(lambda *x: np.stack(x), *map(one, streams)),
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        for result in pool.map(lambda call: jax.device_get(call()), calls):
            same_trees(result, expected)


def test_an_export_does_not_name_the_kernel():
    learner, loss = mo.AdaHedge(3, method="native"), data.losses(1, 3)[0].astype(np.float32)
    state = learner.init()
    step = jax.jit(lambda loss: learner.step(state, loss)[1])
    exported = jax.export.export(step, platforms=["cpu"])(loss)
    assert "@matrix_online" not in exported.mlir_module()
    close(exported.call(loss), learner.step(state, loss)[1])


@pytest.mark.parametrize("kind", [mo.Squint, mo.AdaHedge])
def test_a_derivative_is_that_of_the_plain_method(kind):
    losses = data.losses(8, 3).astype(np.float32)

    def gradient(method):
        learner = kind(3, method=method)
        return jax.jit(jax.grad(lambda x: mo.run(learner, x)[0].play[0, 1]))(losses)

    close(gradient("native"), gradient("eigh"), 1e-6)


@pytest.mark.parametrize("method", ["native", "eigh", "matmul"])
@pytest.mark.further("method")
def test_explicitly_sharded_streams_stay_on_their_devices(method):
    streams = data.losses(4 * 3, 17).reshape(4, 3, 17, 17).astype(np.float32)
    learner = mo.Squint(17, method=method)
    expected = jax.vmap(lambda losses: mo.run(mo.Squint(17), losses)[0].play)(streams)
    with jax.set_mesh(jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])):
        split = jax.device_put(jnp.asarray(streams), jax.P("x"))
        plays = jax.jit(jax.vmap(lambda losses: mo.run(learner, losses)[0].play))
        program = plays.lower(split).compile()
        close(program(split), expected)
    assert not COLLECTIVES.search(program.as_text())
