import contextlib
import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from tests.support import data
from tests.support.checking import close
from tests.support.sharded_sweep import COLLECTIVES, check_long_axis, check_sweep, regret_of
from tests.support.zoo import CASES

pytestmark = [
    pytest.mark.further("name", "dim", "method", "axis_type"),
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="uses 4 host devices"),
]


@pytest.mark.parametrize("name", ["IProd", "SharedSquint", "StreamingPCA", "rotations.AdaHedge"])
def test_a_sweep_of_streams(name):
    assert jax.device_count() == 4
    case = CASES[name]
    streams = jax.tree.map(lambda *x: np.stack(x), *(case.stream(10, seed) for seed in range(8)))
    check_sweep(lambda stream: regret_of(case.learner, stream), streams)


@pytest.mark.parametrize(("dim", "solver"), [(20, "scan"), (3, "parallel")])
def test_a_sweep_of_hyperparameters(dim, solver):
    losses, discounts = data.losses(10, dim), np.linspace(0.5, 1, 8, dtype=np.float32)
    check_sweep(lambda b: regret_of(mo.Squint(dim, discount=b), losses, solver=solver), discounts)


@pytest.mark.parametrize("kind", [mo.AdaHedge, mo.SharedSquint, mo.Hedge])
@pytest.mark.slow
def test_a_sweep_of_long_streams_in_blocks(kind):
    streams = data.losses(4 * 1100, 2).reshape(4, 1100, 2, 2).astype(np.float32)
    learner = kind(2, method="eigh")
    check_sweep(
        lambda stream: mo.run(learner, stream)[1].loss,
        streams,
        alone=lambda stream: mo.run(learner, stream, solver="scan")[1].loss,
    )


@pytest.mark.slow
def test_a_sweep_of_seeds_with_records():
    def regrets(seed):
        _, history = mo.simulate(
            mo.Hedge(20),
            lambda key, _: jnp.diag(jax.random.uniform(key, (20,))),
            rounds=10,
            key=jax.random.key(seed),
            record=mo.Hedge.regret,
            record_every=5,
        )
        return history.records

    check_sweep(regrets, np.arange(8, dtype=np.int32))


def split(array, axis=0):
    """Sharded over an explicit axis, which is what `make_mesh` gives."""
    mesh = jax.make_mesh((2,), ("x",), devices=jax.devices()[:2])
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*axis * [None], "x")))


STREAMS = data.losses(12, 9).reshape(2, 6, 9, 9).astype(np.float32)


@pytest.mark.parametrize(("method", "set_mesh"), [("auto", 0), ("auto", 1), ("matmul", 0)])
def test_a_vmap_over_explicitly_sharded_streams(method, set_mesh):
    sweep = jax.jit(jax.vmap(lambda losses: mo.run(mo.Squint(9, method=method), losses)[1].loss))
    streams, expected = split(STREAMS), sweep(STREAMS)
    with jax.set_mesh(streams.sharding.mesh) if set_mesh else contextlib.nullcontext():
        losses = sweep(streams)
    close(losses, expected)
    assert losses.sharding.spec[0] == "x"


def test_explicit_sharding_on_two_axes_with_the_parallel_solver():
    def losses_of(stream):
        return mo.run(mo.Hedge(2), stream, solver="parallel")[1].loss

    sweep = jax.jit(jax.vmap(jax.vmap(losses_of)))
    streams = data.losses(24, 2).reshape(2, 2, 6, 2, 2).astype(np.float32)
    sharding = jax.NamedSharding(jax.make_mesh((2, 2), ("x", "y")), jax.P("x", "y"))
    sharded = jax.device_put(streams, sharding)
    close(sweep(sharded), sweep(streams))
    assert not COLLECTIVES.search(sweep.lower(split(streams)).compile().as_text())


def test_a_gradient_over_explicitly_sharded_rates():
    def total(rate):
        return mo.run(mo.Hedge(2, learning_rate=rate), data.WORKED)[1].loss.sum()

    slopes, rates = jax.jit(jax.vmap(jax.grad(total))), np.float32([0.5, 2])
    close(slopes(split(rates)), slopes(rates))


@pytest.mark.parametrize("transform", [jax.jit, lambda function: function])
def test_one_stream_that_is_sharded_in_time(transform):
    def losses_of(stream):
        return mo.run(mo.Squint(9), stream)[1].loss

    close(transform(losses_of)(split(STREAMS[0])), losses_of(STREAMS[0]))


def test_a_vmap_over_explicitly_sharded_seeds_and_data():
    def losses_of(seed, targets):
        learner, key = mo.Hedge(2, loss_range=(-2, 2)), jax.random.key(seed)
        coin = lambda key, _: jnp.diag(jax.random.uniform(key, (2,)))  # noqa: E731
        fitted = mo.run(learner, targets, loss_fn=lambda W, y: (W[0, 0] - y) ** 2)[1]
        return mo.simulate(learner, coin, rounds=3, key=key)[1].loss + fitted.loss

    sweep, inputs = jax.jit(jax.vmap(losses_of)), (np.int32([1, 2]), STREAMS[:, :3, 0, 0])
    close(sweep(*map(split, inputs)), sweep(*inputs))


@pytest.mark.parametrize("axis_type", ["Explicit", "Auto"])
@pytest.mark.slow
def test_the_long_axis_of_a_sketch(axis_type):
    check_long_axis(jax.sharding.AxisType[axis_type])


def test_steps_of_a_sketch_on_a_split_axis():
    case = CASES["SketchedAdaHedge"]
    learner, X = case.learner, case.stream(3).factor
    state = learner.step(learner.init(), mo.LowRank(split(X[0]), scale=-1))[0]
    state = jax.lax.scan(learner.step, state, mo.LowRank(split(X[1:], 1), scale=-1))[0]
    assert state.play.sharding.spec[0] == "x"
    close(learner.bound(state), learner.bound(mo.run(learner, case.stream(3))[0]))


@pytest.mark.slow
def test_two_processes_on_loopback(request):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    direct = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    options = {
        "cwd": request.config.rootpath,
        "env": direct,
        "stdout": subprocess.PIPE,
        "text": True,
    }
    command = [sys.executable, "-m", "tests.support.sharded_sweep", str(port)]
    workers = [subprocess.Popen([*command, index], **options) for index in "01"]
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    assert all("agrees" in output for output in outputs)
