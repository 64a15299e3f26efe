import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

import matrix_online as mo
from tests.support import data
from tests.support.checking import assert_density, close, same_trees
from tests.support.zoo import DENSITY_KINDS

lenient = pytest.mark.lenient
TARGET = data.density(3).astype(np.float32)
START = np.eye(3, dtype=np.float32) / 3
ADAHEDGE = mo.as_optax(mo.AdaHedge(3))


def distance(params):
    return sum(
        jnp.sum(jnp.abs(leaf - TARGET.astype(leaf.dtype)) ** 2) for leaf in jax.tree.leaves(params)
    )


def train(opt, params, steps, objective=distance, state=None):
    def step(carry, _):
        params, state = carry
        grads = jax.tree.map(jnp.conj, jax.grad(objective)(params))
        updates, state = opt.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, opt.init(params) if state is None else state), length=steps)[
        0
    ]


def follow(opt, grads, params=START):
    state = opt.init(params)
    for grad in grads:
        updates, state = opt.update(grad, state, params)
        params = optax.apply_updates(params, updates)
    return params, state


@pytest.mark.parametrize("kind", DENSITY_KINDS)
def test_every_learner_trains(kind):
    params, _ = train(mo.as_optax(kind(3)), START, 2000)
    assert_density(params)
    assert distance(params) < distance(START) / 20


@pytest.mark.parametrize("method", ["eigh", "matmul"])
def test_a_complex_gradient_is_conjugated_exactly_once(method):
    loss = jnp.array([[0.5, -0.5j], [0.5j, 0.5]])
    objective = lambda rho: jnp.trace(rho @ loss).real  # noqa: E731
    opt = mo.as_optax(mo.Hedge(2, learning_rate=1, method=method))
    rho, _ = train(opt, jnp.eye(2, dtype=loss.dtype) / 2, 1, objective)
    close(rho[0, 1], 0.231059j)
    close(objective(rho), 0.268941)


def test_the_scale_rule():
    opt = mo.as_optax(mo.Hedge(3, learning_rate=1), scale_decay=0.5)
    spreads = [0, 4, 1000, 1, 5]  # B is 0, 4, 8, 4, 5, so the losses are 0, 1, 1, 1/4, 1
    skew = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 0]])
    params, state = follow(opt, [np.diag([b + 7, 7, 7]) + skew for b in spreads])
    close(state.scales, 5)
    close(params, np.diag([np.exp(-3.25), 1, 1]) / (2 + np.exp(-3.25)))


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_the_size_of_the_gradients_does_not_matter(size):
    grads = data.hermitian((10, 3, 3))
    close(follow(ADAHEDGE, size * grads)[0], follow(ADAHEDGE, grads)[0])


def test_the_warm_start_keeps_the_callers_point():
    pure = np.diag(np.float32([1 + 2e-6, -2e-6, 0]))
    close(follow(ADAHEDGE, [0 * pure], pure)[0], 0.99 * np.diag([1, 0, 0]) + 0.01 * START, 1e-7)
    close(follow(mo.as_optax(mo.SharedSquint(3)), [0 * pure], pure)[0], START)


@lenient
def test_pytrees_and_stacks_are_independent_learners():
    stack = np.float32([data.density(3, seed) for seed in range(4)]).reshape(2, 2, 3, 3)
    params, _ = train(ADAHEDGE, {"stack": stack, "nested": [START + 0j]}, 5)
    close(params["stack"][1, 0], train(ADAHEDGE, stack[1, 0], 5)[0])
    close(params["nested"][0], train(ADAHEDGE, START, 5)[0])


def test_bfloat16_parameters_keep_a_float32_state_and_do_not_drift():
    params, state = train(ADAHEDGE, jnp.asarray(START, jnp.bfloat16), 3000)
    assert (params.dtype, state.learners.play.dtype) == (jnp.bfloat16, jnp.float32)
    close(params.astype(float), state.learners.play, 2**-8)
    close(params.astype(float), TARGET, 0.02)


def test_a_non_finite_gradient_gives_a_zero_update_and_is_counted():
    params, grads = np.array(3 * [START]), data.hermitian((3, 3, 3))
    grads[0, 0, 1], grads[2, 2, 2] = np.nan, np.inf
    start = ADAHEDGE.init(params)
    updates, state = ADAHEDGE.update(grads, start, params)
    close(updates[::2], 0, 0)
    assert np.any(updates[1])
    assert state.rejected == 2
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    close(state.scales[::2], 0, 0)


@lenient
def test_a_flax_model_with_adam_beside_it_after_clipping():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            metric = self.param("metric", lambda _: START)
            return nn.Dense(1)(jnp.einsum("ni,ij,nj->n", x, metric, x)[:, None])[:, 0]

    x = data.gaussian((200, 3)).astype(np.float32)
    y = 2 * np.einsum("ni,ij,nj->n", x, TARGET, x) + 1
    params = Model().init(jax.random.key(0), x)
    labels = {"params": {"metric": "density", "Dense_0": "adam"}}
    both = optax.partition({"density": ADAHEDGE, "adam": optax.adam(0.03)}, labels)
    opt = optax.chain(optax.clip_by_global_norm(1.0), both)
    params, _ = train(opt, params, 1500, lambda p: jnp.mean((Model().apply(p, x) - y) ** 2))
    assert_density(params["params"]["metric"])
    close(params["params"]["metric"], TARGET, 0.02)


@lenient
def test_inside_multi_steps():
    grads = data.hermitian((6, 3, 3)).astype(np.float32)
    expected = follow(ADAHEDGE, grads.reshape(2, 3, 3, 3).mean(1))[0]
    close(follow(optax.MultiSteps(ADAHEDGE, 3), grads)[0], expected)


@lenient
def test_inside_apply_if_finite():
    good, other = data.hermitian((2, 3, 3)).astype(np.float32)
    params, state = follow(optax.apply_if_finite(ADAHEDGE, 5), [good, np.nan * good, other])
    close(params, follow(ADAHEDGE, [good, other])[0])
    assert state.total_notfinite == 1


@lenient
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.complex64])
def test_inside_inject_hyperparams(dtype):
    def make(rate, warm_start, decay):
        return mo.as_optax(mo.Hedge(3, learning_rate=rate), warm_start, decay)

    start = jnp.asarray(data.density(3, 4), dtype)
    injected = optax.inject_hyperparams(make)(optax.constant_schedule(0.5), 0.1, 0.9)
    close(train(injected, start, 10)[0], train(make(0.5, 0.1, 0.9), start, 10)[0])


def test_across_a_checkpoint(tmp_path):
    start = {"w": data.density(3, 4).astype(np.float32)}
    params, state = train(ADAHEDGE, start, 5)
    blank = ADAHEDGE.init({"w": START})  # the prior comes back from the checkpoint too
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        from_orbax = checkpointer.restore(tmp_path / "state", blank)
    from_flax = flax.serialization.from_bytes(blank, flax.serialization.to_bytes(state))
    for restored in (from_orbax, from_flax):
        same_trees(
            train(ADAHEDGE, params, 5, state=restored), train(ADAHEDGE, params, 5, state=state)
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ADAHEDGE.init({"w": np.eye(3)}), r"params\['w'\] must be a density matrix.*got 3"),
        (lambda: ADAHEDGE.init(np.diag([1.2, 0, -0.2])), "must be positive semidefinite"),
        (lambda: ADAHEDGE.init(np.array([START, START + np.eye(3, k=1)])), "must be Hermitian"),
        (lambda: ADAHEDGE.init({"bias": np.zeros(3)}), r"bias.*optax.partition.*\(3, 3\)"),
        (lambda: ADAHEDGE.update(START, ADAHEDGE.init(START)), "needs the parameters"),
        (lambda: mo.as_optax(mo.Hedge(3, prior=START)), "no prior"),
        (lambda: mo.as_optax(mo.Hedge(3, loss_range=(0, 2))), "no loss_range"),
        (lambda: mo.as_optax(mo.Hedge(3), warm_start=2), "warm_start must be in"),
        (lambda: mo.as_optax(mo.Hedge(3), warm_start=0).init(np.diag([1, 0, 0])), "definite"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
