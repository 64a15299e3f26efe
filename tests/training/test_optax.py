import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

import matrix_online as mo
from matrix_online._backend import kernel
from matrix_online._optax.scaling import Scale, as_loss
from tests.support import data
from tests.support.checking import assert_density, close, same_trees
from tests.training.loops import (
    ADAHEDGE,
    AFTER_TWO,
    HEDGE,
    START,
    TARGET,
    G,
    descend,
    distance,
    follow,
    path,
    scanned_path,
    stack_of,
    train,
)

pytestmark = pytest.mark.further("kind", "dim", "spec")

lenient = pytest.mark.lenient


def own_hedge(dim):
    """Its state holds an integer too, as a user's may."""

    def step_fn(own, loss):
        total, count = own[0] + loss, own[1] + 1
        return (total, count), mo.gibbs(-total / jnp.sqrt(count.astype(total.dtype)))

    def init_fn(dtype):
        return (jnp.zeros((dim, dim), dtype), jnp.int32(0)), jnp.eye(dim, dtype=dtype) / dim

    return mo.Custom(dim, init_fn, step_fn)


@pytest.mark.parametrize("kind", [mo.SharedSquint, own_hedge])
def test_a_learner_with_no_prior_trains(kind):
    opt = mo.as_optax(kind(3))
    params, state = train(opt._replace(update=jax.jit(opt.update)), START, 2000)
    assert state.rejected == 0
    assert_density(params)
    assert distance(params) < distance(START) / 20


@pytest.mark.parametrize("method", ["eigh", "matmul"])
@pytest.mark.further("method")
def test_a_complex_gradient_is_conjugated_exactly_once(method):
    loss = jnp.array([[0.5, -0.5j], [0.5j, 0.5]])
    objective = lambda rho: (rho * loss.T).sum().real  # noqa: E731
    opt = mo.as_optax(mo.Hedge(2, learning_rate=1, method=method))
    rho, _ = train(opt, jnp.eye(2, dtype=loss.dtype) / 2, 1, objective)
    close(rho[0, 1], 0.231059j)
    close(objective(rho), 0.268941)


def test_the_scale_rule():
    opt, skew = mo.as_optax(HEDGE, scale_decay=0.9), np.eye(3, k=1) - np.eye(3, k=-1)
    rows = [  # a gradient's size, the recent size and the divisor after it, and the loss's spread
        (0, 0, 0, 0),
        (4, 4, 4, 1),
        (12, 8, 8, 1),
        (1e6, 16, 8, 1),  # a spike
        (4, 4, 8, 1 / 2),
        (0, 4, 8, 0),
        (0.01, 0.418352, 8, 0.01 / 8),
        (0.01, 0.0580216, 0.0580216, 0.01 / 0.0580216),  # the recent size is under 8 / 32
    ]
    params, state, total = START, None, 0
    for size, recent, divisor, spread in rows:
        params, state = follow(opt, [np.diag([size, 0, 0]) + skew], params, state)
        total += spread
        close(state.progress.scale[:2], [divisor, recent])
        close(params, np.diag([np.exp(-total), 1, 1]) / (2 + np.exp(-total)))


@pytest.mark.parametrize("dim", [2, 3, 17, 64])
def test_products_bound_the_spread_closely(dim):
    rng = np.random.default_rng(dim)
    x, y = rng.normal(size=(2, dim, 1)) + 1j * rng.normal(size=(2, dim, 1))
    low_rank = [x @ x.conj().T, -x @ x.conj().T, x @ x.conj().T - y @ y.conj().T / 3]
    noise = rng.normal(size=(20, dim, dim)) * rng.pareto(2, size=(20, 1, dim))
    fresh = Scale(np.float32(0), np.float32(0), np.False_)
    grads = np.complex64([*low_rank, *noise])
    scaled = jax.vmap(lambda G: as_loss(mo.Squint(dim), G, fresh, np.float32(1), 0.95))
    losses, scale = jax.jit(scaled)(grads)
    values = np.linalg.eigvalsh(np.complex128(losses))
    assert np.abs(values - 0.5).max() < 0.5 + 2e-6
    assert np.ptp(values, axis=1).min() > 0.5
    spreads = np.ptp(np.linalg.eigvalsh(np.complex128(grads + grads.conj().mT) / 2), axis=1)
    close(scale.divisor / spreads, 0.95, 0.05 + 1e-5)


@pytest.mark.parametrize(("start", "early_weight"), [(START, 2.25), (TARGET, 1)])
def test_the_first_gradients_count_for_more_from_the_centre_only(start, early_weight):
    grads = np.where(np.arange(20)[:, None, None] < 17, G, -G)
    learner = mo.AdaHedge(3, prior=0.99 * start + 0.01 * START)
    weights = np.where(np.arange(20) < 16, early_weight, 1)[:, None, None]
    expected = learner.bound(mo.run(learner, np.float32(weights * grads))[0])
    close(mo.optax_report(follow(ADAHEDGE, grads, start)[1], mo.AdaHedge(3)).bound, expected, 1e-4)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_the_size_of_the_gradients_does_not_matter(size):
    grads = data.hermitian((10, 3, 3))
    close(follow(ADAHEDGE, size * grads)[0], follow(ADAHEDGE, grads)[0])


@pytest.mark.parametrize("seed", range(4))
def test_powers_of_two_and_multiples_of_the_identity_change_nothing(seed):
    rng = np.random.default_rng(seed)
    grads = (data.hermitian((10, 3, 3), seed) * 64).round() / 64  # so that the shifts are exact
    expected = follow(ADAHEDGE, grads)[0]
    for power in (-119, 124, *rng.integers(-119, 124, 4)):
        params, state = follow(ADAHEDGE, grads * 2.0**power)
        assert state.rejected == 0
        close(params, expected, 1e-6)
    shifts = rng.integers(-(2**16), 2**16, (10, 1, 1)) * np.eye(3)
    close(follow(ADAHEDGE, grads + shifts)[0], expected)


def test_a_scale_that_the_dtype_cannot_hold_is_refused(on_the_cpu):
    """A GPU keeps subnormal numbers, so it holds the second of these."""
    tiny = np.finfo(np.float32).tiny
    for grad in (np.diag([3e38, -3e38, 0]), np.diag([1.5, 1, 1]) * tiny, G * np.float64(1e50)):
        with np.errstate(over="ignore"):
            params, state = follow(ADAHEDGE, [grad])
        close(params, START, 0)
        assert state.rejected == 1
    with pytest.raises(ValueError, match=r"scale of the gradient.*too small for float32"):
        follow(ADAHEDGE, [G * np.float64(1e-50)])


@pytest.mark.parametrize(
    ("place", "size"), [(0, 1e6), (0, 1e3), (0, 90), (0, 1e30), (1, 1e6), (9, 1e6)]
)
def test_a_spike_at_any_step_does_not_freeze_learning(place, size):
    grads = np.tile(np.diag(np.float32([0, 1, 1])), (2000, 1, 1))
    grads[place] = np.diag([size, 0, 0])
    assert _last_play(grads)[0, 0] > 0.99
    grads[place + 7], grads[: place + 7] = grads[place], 0  # the first gradient that is not zero
    assert _last_play(grads)[0, 0] > 0.99


@jax.jit
def _last_play(grads):
    return _last_params(lambda _, t: grads[t])


def _last_params(gradient):
    """The mean of the last 50, as they never quite settle."""

    def step(carry, t):
        params, state = follow(ADAHEDGE, [gradient(carry[0], t)], *carry)
        return (params, state), params

    return jax.lax.scan(step, (START, ADAHEDGE.init(START)), np.arange(2000))[1][-50:].mean(0)


@jax.jit
def _after_disturbances(spikes, factors):
    def gradient(W, t):
        target = jnp.where(factors[t] < 1, TARGET, START)
        return factors[t] * (W - jnp.where(factors[-1] < 1, target, TARGET)) + spikes[t] * G

    return _last_params(gradient)


@pytest.mark.parametrize(
    "steps",
    [range(2), range(15), range(200), range(500, 550), range(7, 2000, 50), range(0, 2000, 20)],
    ids=str,
)
@pytest.mark.parametrize("size", [1e3, 1e6, 1e12])
def test_it_recovers_from_any_number_of_spikes(steps, size):
    spikes = np.float32(size * np.isin(np.arange(2000), steps))
    close(_after_disturbances(spikes, np.ones(2000, np.float32)), TARGET, 0.01)


def test_it_follows_gradients_that_shrink():
    """The target moves as they do."""
    factors = np.float32(np.where(np.arange(2000) < 500, 1, 1e-6))
    close(_after_disturbances(0 * factors, factors), TARGET, 0.01)


def test_rare_large_gradients_keep_their_weight():
    """Clipped to the size of the others, the rare ones would lose."""
    grads = np.tile(np.diag(np.float32([0, 1, 1])), (2000, 1, 1))
    grads[5::10] = np.diag([12, 0, 12])
    assert _last_play(grads)[1, 1] > 0.9


@pytest.mark.parametrize(
    ("kind", "dim", "dtype"),
    [(mo.AdaHedge, 3, "f4"), (mo.AdaHedge, 64, "f4"), (mo.Squint, 17, "c8"), (mo.Hedge, 17, "f8")],
)
def test_every_parameter_has_a_cholesky_factor(kind, dim, dtype):
    x = data.gaussian((dim, 2)) @ [1, 1j if dtype == "c8" else 0]
    grad, opt = -np.outer(x, x.conj()).astype(dtype), mo.as_optax(kind(dim))
    with jax.enable_x64(dtype == "f8"):
        plays = path(opt, np.eye(dim, dtype=dtype) / dim, 400, lambda *_: grad)
        assert np.isfinite(jnp.linalg.cholesky(plays)).all()
    assert np.linalg.eigvalsh(plays[-1])[-1] > 0.999


def test_the_arguments_have_the_names_of_optax():
    updates, _ = ADAHEDGE.update(updates=G, state=ADAHEDGE.init(START), params=START)
    close(START + updates, follow(ADAHEDGE, [G])[0], 0)


@pytest.mark.parametrize("kind", [mo.AdaHedge, mo.Tracking, mo.Squint, mo.Hedge])
@pytest.mark.skipif(not kernel.available(), reason="the learner's own round may then take one")
def test_an_ordinary_step_takes_no_decomposition(kind, on_the_cpu):
    opt = mo.as_optax(kind(3), average=True)
    program = jax.jit(opt.update).lower(G, jax.eval_shape(opt.init, START), START).compile()
    calls = [line for line in program.as_text().splitlines() if "custom_call_target" in line]
    decompositions = [line for line in calls if "syevd" in line or "_decompose" in line]
    assert decompositions
    assert all("while/body/" in line for line in decompositions)


def test_the_state_of_adahedge_holds_six_matrices():
    state = jax.eval_shape(mo.as_optax(mo.AdaHedge(3), average=True).init, START)
    assert sum(leaf.shape == (3, 3) for leaf in jax.tree.leaves(state)) == 6


@pytest.mark.slow
def test_vmap_and_grad_pass_through_training():
    def last(target):
        params, state = np.float32(data.density(3, 1)), None
        for _ in range(2):
            params, state = follow(mo.as_optax(HEDGE), [params - target], params, state)
        return params[0, 0]

    step = np.float32(0.01 * G - 0.01 * np.eye(3, k=1))
    ends = jax.jit(jax.vmap(last))(np.stack([TARGET + step, TARGET - step]))
    close(ends[0], last(TARGET + step))
    close((jax.jit(jax.grad(last))(TARGET) * step).sum(), (ends[0] - ends[1]) / 2, 2e-5)


def test_the_start_is_the_params_of_the_first_update():
    opt, loaded = mo.as_optax(HEDGE), np.diag(np.float32([0.7, 0.2, 0.1]))
    params, state = follow(opt, [np.nan * G, G], loaded, opt.init(START))
    weights = (0.99 * np.array([0.7, 0.2, 0.1]) + 0.01 / 3) * np.exp([-1, 0, -0.5])
    close(params, np.diag(weights / weights.sum()))
    assert state.rejected == 1


def test_fine_tuning_with_a_small_constant_rate_stays_near_and_improves():
    trained = (0.9 * TARGET + 0.1 * START).astype(np.float32)
    opt = mo.as_optax(mo.Hedge(3, learning_rate=0.01), warm_start=0)
    params, state = trained, opt.init(trained)
    for _ in range(30):
        before = params
        params, state = follow(opt, [2 * (params - TARGET)], params, state)
        assert np.abs(np.linalg.eigvalsh(params - before)).sum() / 2 <= 0.01 / 4
        assert distance(params) < distance(before)
    assert distance(params) < distance(trained) / 2


def test_the_warm_start_keeps_the_callers_point():
    pure = np.diag(np.float32([1 + 2e-6, -2e-6, 0]))
    close(follow(ADAHEDGE, [0 * pure], pure)[0], 0.99 * np.diag([1, 0, 0]) + 0.01 * START, 1e-7)


def test_pytrees_and_stacks_are_independent_learners():
    stack = stack_of(*(data.density(3, seed) for seed in range(4)))
    params, _ = descend(ADAHEDGE, {"stack": stack, "nested": [START + 0j]}, 5)
    close(params["stack"][1, 0], descend(ADAHEDGE, stack[1, 0], 5)[0])
    close(params["nested"][0], descend(ADAHEDGE, START, 5)[0])


def test_bfloat16_parameters_keep_a_float32_state_and_mean_and_do_not_drift():
    opt = mo.as_optax(mo.AdaHedge(3), average=True)
    params, state = train(opt, jnp.asarray(START, jnp.bfloat16), 3000)
    mean = mo.eval_params(state, params)
    assert params.dtype == mean.dtype == jnp.bfloat16
    assert state.learner.play.dtype == state.mean.dtype == jnp.float32
    close(mo.eval_params(state, params.astype(jnp.float32)), state.mean, 0)
    assert state.learner.rounds == 3000  # rounding never passed for a change from outside
    close(params.astype(float), state.learner.play, 2**-8)
    close([params.astype(float), mean.astype(float)], [TARGET, TARGET], 0.02)


def test_a_non_finite_gradient_gives_a_zero_update_and_is_counted():
    params, grads = stack_of(*4 * [START]), stack_of(*data.hermitian((4, 3, 3)))
    grads[0, 0, 0, 1], grads[0, 1, 2, 2] = np.nan, np.inf
    updates, state = ADAHEDGE.update(grads, ADAHEDGE.init(params), params)
    close(updates[0], 0, 0)
    assert np.any(updates[1], (1, 2)).all()
    assert state.rejected == 2
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    close(state.progress.scale.divisor[0], 0, 0)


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
    close(params["params"]["metric"], TARGET, 0.01)


def test_extra_arguments_are_ignored():
    updates, _ = ADAHEDGE.update(G, ADAHEDGE.init(START), START, value=1.0, value_fn=distance)
    close(START + updates, follow(ADAHEDGE, [G])[0], 0)


def test_tree_map_params_finds_the_fields_that_are_shaped_like_the_parameters():
    opt = mo.as_optax(HEDGE, average=True)
    state = opt.init({"w": START})
    specs = optax.tree_map_params(
        opt, lambda _, spec: spec, state, {"w": "split"}, transform_non_params=lambda _: "whole"
    )
    assert specs == ("whole", "whole", {"w": "split"}, {"w": "split"})
    doubled = optax.tree_map_params(opt, lambda x: 2 * x, state)
    close(doubled.mean["w"], 2 * START)
    same_trees(doubled.learner, state.learner)


@pytest.mark.parametrize("spec", [jax.P("x"), jax.P(None, "x")], ids=["stack", "rows"])
def test_on_an_explicitly_sharded_stack(spec, on_the_cpu):
    learner = mo.AdaHedge(2)
    opt, grads = mo.as_optax(learner, average=True), data.hermitian((2, 2, 2, 2)).astype(np.float32)

    @jax.jit
    def everything(params, grads):
        def step(carry, grad):
            return follow(opt, [grad], *carry), None

        params, state = jax.lax.scan(step, (params, opt.init(params)), jnp.stack(grads))[0]
        return (
            params,
            mo.eval_params(state, params),
            *mo.optax_report(state, learner),
            state.rejected,
        )

    start = np.float32([data.density(2, seed) for seed in range(2)])
    sharding = jax.NamedSharding(jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2]), spec)
    results = everything(*jax.device_put((start, list(grads)), sharding))
    assert all(result.sharding.is_equivalent_to(sharding, 3) for result in results[:2])
    for result, expected in zip(results, everything(start, list(grads)), strict=True):
        close(result, expected)


def test_a_masked_entry_counts_as_nan():
    assert follow(ADAHEDGE, [np.ma.masked_equal(G, 0.5)])[1].rejected == 1


def test_the_state_can_be_donated():
    opt = mo.as_optax(HEDGE, average=True)
    update, state = jax.jit(opt.update, donate_argnums=1), opt.init(START)
    params = START
    for _ in range(2):
        updates, state = update(G, state, params)
        params = params + updates
    close(params, AFTER_TWO)


@lenient
def test_multi_steps_can_skip_a_gradient_that_is_not_finite():
    opt = optax.MultiSteps(mo.as_optax(HEDGE), 2, should_skip_update_fn=optax.skip_not_finite)
    close(
        scanned_path(opt, START, 5, lambda _, step: jnp.where(step == 1, jnp.nan, G))[-1], AFTER_TWO
    )


@lenient
def test_inside_multi_steps():
    grads = data.hermitian((6, 3, 3)).astype(np.float32)
    expected = follow(ADAHEDGE, grads.reshape(2, 3, 3, 3).mean(1))[0]
    opt = optax.MultiSteps(ADAHEDGE, 3)
    close(scanned_path(opt, START, 6, lambda _, step: jnp.asarray(grads)[step])[-1], expected)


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
    close(train(injected, start, 10)[0], descend(make(0.5, 0.1, 0.9), start, 10)[0])


def test_across_a_checkpoint(tmp_path):
    start = {"w": data.density(3, 4).astype(np.float32)}
    params, state = descend(ADAHEDGE, start, 5)
    blank = ADAHEDGE.init({"w": START})  # the prior comes back from the checkpoint too
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        from_orbax = checkpointer.restore(tmp_path / "state", blank)
    from_flax = flax.serialization.from_bytes(blank, flax.serialization.to_bytes(state))
    for restored in (from_orbax, from_flax):
        same_trees(descend(ADAHEDGE, params, 5, restored), descend(ADAHEDGE, params, 5, state))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ADAHEDGE.init({"w": np.eye(3)}), r"params\['w'\] must be a density matrix.*got 3"),
        (lambda: ADAHEDGE.init(np.diag([1.2, 0, -0.2])), "must be positive semidefinite"),
        (lambda: ADAHEDGE.init(np.array([START, START + np.eye(3, k=1)])), "must be Hermitian"),
        (lambda: ADAHEDGE.init({"bias": np.zeros(3)}), r"bias.*optax.partition.*\(3, 3\)"),
        (lambda: ADAHEDGE.update(START, ADAHEDGE.init(START)), "needs the parameters"),
        (lambda: follow(ADAHEDGE, [G], 3 * START, ADAHEDGE.init(START)), "must be a density"),
        (lambda: follow(ADAHEDGE, [G], 3 * START, follow(ADAHEDGE, [G])[1]), "must be a density"),
        (lambda: follow(ADAHEDGE, [G[:2]]), r"gradient of params must have shape \(3, 3\)"),
        (lambda: mo.as_optax(mo.Hedge(3, prior=START)), "no prior"),
        (lambda: mo.as_optax(mo.Hedge(3, loss_range=(0, 2))), "no loss_range"),
        (lambda: mo.as_optax(mo.Hedge(3), warm_start=2), "warm_start must be in"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ADAHEDGE.init(np.diag([1, 0, 0])), "dtype int64.*astype"),
        (lambda: jax.jit(ADAHEDGE.update)(G, ADAHEDGE.init(START), np.diag([1, 0, 0])), "int32"),
        (lambda: follow(ADAHEDGE, [1j * G]), "give complex parameters to init"),
        (
            lambda: follow(mo.as_optax(HEDGE, average=True), [G], state=ADAHEDGE.init(START)),
            "average",
        ),
        (lambda: mo.as_optax(HEDGE, average=1), "average must be True or False"),
    ],
)
def test_a_wrong_type_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()
