"""Users' functions are read in each call, and compiled once for each program."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import matrix_online as mo
from matrix_online._inputs import functions, gradients
from tests.support import checking
from tests.support.checking import close

W = np.float32([[0.75, 0.25], [0.25, 0.25]])


@functions.compiled
def call(function, *args):
    return function(*args)


def evaluate(f):
    return call(gradients.trace_gradient("f", f, W), W)


def with_custom_slope(c):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda x, dx: (identity(x[0]), c * dx[0]))
    return lambda W: c * identity(W[0, 0]) - (c - 1) * c * (W[0, 0] - 0.75)


def with_custom_cotangent(c):
    constant = jax.custom_vjp(lambda x: 0.75 * c + 0 * x)
    constant.defvjp(lambda x: (constant(x), None), lambda _, g: (c * g,))
    return lambda W: constant(W[0, 0])


def corner(c):
    return np.array([[c, 0], [0, 0]])


# Each makes a function whose value at W is 0.75 c, and whose gradient is diag(c, 0).
HOLDERS = {
    "float": lambda c: lambda W: c * W[0, 0],
    "NumPy array": lambda c: lambda W: (corner(c) * W).sum(),
    "JAX array": lambda c: (lambda A: lambda W: (A * W).sum())(jax.device_put(corner(c))),
    "Partial": lambda c: Partial(lambda A, i, W: A[jnp.int32(i), i] * W[0, 0], corner(c), 0),
    "Partial read in Python": lambda c: Partial(lambda c, W: max(c, 0) * W[0, 0], c),
    "float in jit": lambda c: jax.jit(lambda W: c * W[0, 0]),
    "array in jit": lambda c: jax.jit(lambda W: (corner(c) * W).sum()),
    "custom_jvp": with_custom_slope,
    "custom_vjp": with_custom_cotangent,
    "relu": lambda c: lambda W: jax.nn.relu(c * W[0, 0]),
    "library": lambda c: lambda W: c * W[0, 0] + 0 * mo.gibbs(W)[0, 0],
}


@pytest.mark.parametrize("name", HOLDERS)
def test_new_data_gives_new_values_with_no_compilation(name):
    evaluate(HOLDERS[name](0.8))
    with checking.compilations() as compiled:
        value, gradient = evaluate(HOLDERS[name](0.2))
    close(value, 0.15)
    close(gradient, corner(0.2))
    assert not compiled


def in_a_loop(c):
    return lambda W: jax.lax.map(lambda x: c * x, W[0])[0]


def in_a_callback(c):
    number = jax.ShapeDtypeStruct((), np.float32)
    return lambda W: jax.pure_callback(lambda: np.float32(c), number) * W[0, 0]


def as_an_exponent(c):
    return lambda W: jnp.log(jnp.exp(W[0, 0]) ** c)


@pytest.mark.parametrize("holder", [in_a_loop, in_a_callback, as_an_exponent])
def test_a_number_that_stays_in_the_program_is_not_stale(holder):
    close([evaluate(holder(c))[0] for c in (0.8, 0.2)], [0.6, 0.15])


def test_xla_sees_an_exponent():
    operations = checking.equations(lambda: evaluate(lambda W: (W**2.0).sum()))
    power = next(op for op in operations if op.primitive.name == "pow")
    assert power.invars[1].val == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_function_sees_an_array_that_was_changed_in_place(dtype):
    A = corner(0.8).astype(dtype)

    def f(W):  # it fails for a complex W, after it has read A
        return jax.lax.erf_inv(jax.lax.erf((A * W).sum()))

    gc.disable()  # a stale copy must not wait for the collector
    try:
        for function in (f, Partial(lambda A, W: (A * W).sum(), A), lambda W: jnp.vdot(A, W)):
            for c in (0.8, 0.2):
                A[0, 0] = c
                assert not gradients.needs_complex(function, 2)
                close(evaluate(function)[0], 0.75 * c)
    finally:
        gc.enable()


def test_under_grad_a_new_custom_rule_counts():
    def slope(c):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda x, dx: (x[0], c * dx[0]))
        return jax.grad(lambda x: call(functions.trace(identity, x), x))(1.0)

    close([slope(0.8), slope(0.2)], [0.8, 0.2])


def test_closed_over_tracers_share_a_compilation():
    slopes = jax.vmap(jax.grad(lambda c: evaluate(lambda W: c**2 * W[0, 0])[0]))
    slopes(np.float32([3, 4]))
    with checking.compilations() as compiled:
        close(slopes(np.float32([1, 2])), [1.5, 3])
    assert not compiled


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.custom_batching.sequential_vmap])
def test_the_data_of_a_function_is_freed(wrap):
    def once():
        A = jnp.full((3, 5), 0.5)
        call(functions.trace(wrap(lambda W: (A * W[0, 0]).sum()), W), W).block_until_ready()
        return weakref.ref(A)

    data = once()
    gc.collect()
    assert data() is None


def test_only_the_latest_compilations_are_kept():
    client, kept = jax.devices()[0].client, functions._KEPT_COMPILATIONS
    counts = []
    for power in range(kept + 4):
        call(functions.trace(lambda W, power=power: jax.lax.integer_pow(W, power + 2), W), W)
        if power in (kept - 1, kept + 3):
            gc.collect()
            counts.append(len(client.live_executables()))
    assert counts[1] <= counts[0]


def test_products_are_in_full_precision_unless_they_name_their_own():
    def precisions(f):
        operations = checking.equations(lambda: evaluate(f))
        return {op.params["precision"][0] for op in operations if "precision" in op.params}

    nested = jax.jit(lambda W: jnp.einsum("ij,jk,ki", W, W, W))
    nested(W)
    assert precisions(lambda W: (W @ W).sum() + nested(W)) == {jax.lax.Precision.HIGHEST}
    assert precisions(lambda W: jnp.dot(W, W, precision="high").sum()) == {jax.lax.Precision.HIGH}


@pytest.mark.parametrize(
    ("f", "is_complex"),
    [
        (lambda W: (2 * W[0, 1].imag + 0.4) ** 2, True),
        (lambda W: jnp.angle(W[0, 1]), True),
        (lambda W: jax.lax.map(jnp.imag, W).sum(), True),
        (lambda W: jax.lax.imag(W)[0, 1], True),
        (lambda W: (1j * W).real.sum(), True),
        (lambda W: ((W - 0.5) ** 2).sum(), False),
        (lambda W: jnp.linalg.norm(W - 0.5), False),
        (lambda W: (W.real**2 + W.imag**2).sum(), False),
        (lambda W: jax.nn.softplus(W.astype(float)).sum(), False),
        (lambda W: jax.scipy.special.erf(W).sum(), False),
        (lambda W: mo.relative_entropy(W, np.eye(2) / 2), False),
        (lambda W: mo.gibbs(W)[0, 0].real, False),
    ],
)
def test_whether_a_function_needs_a_complex_play(f, is_complex):
    assert gradients.needs_complex(f, 2) == is_complex


LEARNER, LOSSES = mo.Squint(2), np.float32([np.eye(2)])

# Each hands a function that reads `A[0, 0]` to a run, and gives back what the function saw.
USES = {
    "loss_fn": lambda A: mo.run(LEARNER, [1.0], loss_fn=lambda W, _: 2 * (A * W[0, 0])[0, 0])[
        1
    ].loss[0],
    "adversary": lambda A: mo.simulate(LEARNER, lambda *_: A, rounds=1)[1].loss[0] * 2,
    "record": lambda A: mo.run(LEARNER, LOSSES, record=lambda *_: A)[1].records[0, 0, 0],
}


@pytest.mark.parametrize("name", USES)
def test_a_run_reads_its_functions_afresh_compiles_them_once_and_frees_their_data(name):
    first, second = (np.float32(corner(c)) for c in (0.4, 0.2))
    close(USES[name](first), 0.4)
    with checking.compilations() as compiled:
        close(USES[name](second), 0.2)
    assert not compiled
    data = weakref.ref(first), weakref.ref(second)
    del first, second
    gc.collect()
    assert [array() for array in data] == [None, None]


def test_one_function_sees_a_variable_that_has_changed():
    def adversary(key, state):
        return size * jnp.eye(2)

    for size in (0.8, 0.2):
        close(mo.simulate(LEARNER, adversary, rounds=1)[1].loss, [size])


def test_the_products_of_a_loss_fn_and_a_record_are_in_full_precision():
    def run(data):
        options = {"loss_fn": lambda W, A: (W @ A).sum(), "record": lambda _, s: s.play @ s.play}
        return mo.run(LEARNER, data, **options)

    checking.assert_exact_products(run, LOSSES)


def custom(read):
    """Its first play, its later plays and its bound are each `read()` in the corner."""

    def play():
        return jnp.diag(jnp.stack([read(), 1 - read()]))

    return mo.Custom(2, lambda _: ((), play()), lambda own, L: (own, play()), lambda *_: read())


def corners(learner):
    state = learner.init()
    plays = state.play, learner.step(state, LOSSES[0])[1], mo.run(learner, LOSSES)[0].play
    return [*np.asarray(plays)[:, 0, 0], learner.bound(state), learner.regret(state)]


def test_the_functions_of_custom_are_read_in_each_call():
    learner, c = custom(lambda: c), 0.8
    close(corners(learner), [0.8, 0.8, 0.8, 0.8, 0])
    c = 0.2
    with checking.compilations() as compiled:
        close(corners(learner), [0.2, 0.2, 0.2, 0.2, 0])
        close(corners(custom(lambda: 0.4)), [0.4, 0.4, 0.4, 0.4, 0])
    assert not compiled


def test_a_schedule_is_read_in_each_call_and_its_data_is_freed():
    def plays(rates):
        learner = mo.Hedge(2, schedule=lambda t: jnp.asarray(rates)[t], method="eigh")
        for rate in (1, 2):
            rates[:] = rate
            state = mo.run(learner, [corner(1)])[0]
            learner.regret(state), learner.bound(state)
            yield state.play[0, 0], learner.step(learner.init(), corner(1))[1][0, 0]

    rates = np.zeros(5, np.float32)
    close(list(plays(rates)), [[0.268941] * 2, [0.119203] * 2])
    data = weakref.ref(rates)
    del rates
    gc.collect()
    assert data() is None
