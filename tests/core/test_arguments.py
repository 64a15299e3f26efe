import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import matrix_online as mo
from tests.support import checking
from tests.support.checking import close

R = mo.rotations
HALF = np.eye(2) / 2


def step(learner, loss, dtype=None):
    return learner.step(learner.init(dtype), loss)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mo.Squint(1), "dim must be at least 2, got 1"),
        (lambda: mo.Squint(2, discount=0), r"discount must be in \(0, 1\], got 0"),
        (lambda: mo.IProd(2, discount=np.nan), "discount must be"),
        (lambda: mo.Squint(2, method="qr"), "method must be one of .*got 'qr'"),
        (lambda: mo.Squint(2, loss_range=(1, 1)), "low < high"),
        (lambda: mo.Squint(2, loss_range=(0, np.inf)), "loss_range must be finite"),
        (lambda: mo.Squint(2, loss_range=1), r"loss_range must have shape \(2,\)"),
        (lambda: mo.Squint(2, prior=np.eye(2)), "trace 1; got 2"),
        (lambda: mo.Squint(2, prior=np.diag([1.5, -0.5])), "positive semidefinite"),
        (lambda: mo.AdaHedge(2, prior=[[0.5, 0.2], [0, 0.5]]), "prior.* must be Hermitian"),
        (lambda: mo.AdaHedge(3, prior=HALF), r"prior must have shape \(3, 3\), got \(2, 2\)"),
        (lambda: mo.Hedge(2, learning_rate=1, horizon=5), "at most one of"),
        (lambda: mo.Hedge(2, learning_rate=-1), "learning_rate must be positive"),
        (lambda: mo.Hedge(2, horizon=0), "horizon must be"),
        (lambda: mo.Grid([0.6]), r"rates must lie in \(0, 1/2\]"),
        (lambda: mo.Grid([]), "from 1 to 64, got 0"),
        (lambda: mo.Grid.anytime(65), "from 1 to 64, got 65"),
        (lambda: mo.Grid([0.5, 0.1], [1]), r"masses must have shape \(2,\)"),
        (lambda: mo.Grid([0.5], [-1]), "masses must be positive"),
        (lambda: mo.LowRank(np.ones(3)), r"x\[:, None\]"),
        (lambda: mo.StreamingPCA(3, rank=3), "rank must be from 1 to 2, got 3"),
        (lambda: mo.StreamingPCA(2, 1).regret(None, HALF), "comparator must be None"),
        (lambda: R.Minimax(3), "WaterFilling"),
        (lambda: R.GradientDescent(3, learning_rate=1, horizon=5), "at most one of"),
        (lambda: R.worst_case(R.AdaHedge(5), 3), "rounds must be at least 4"),
        (lambda: mo.Squint(2).init("float64"), "jax_enable_x64"),
        (lambda: step(mo.Squint(2), np.eye(3)), r"loss must have shape \(2, 2\), got \(3, 3\)"),
        (lambda: step(mo.Squint(2), [[1, 0], [0]]), "rectangular"),
        (lambda: step(mo.Squint(2), mo.LowRank(np.ones((3, 1)))), r"loss.factor .* \(2, k\)"),
        (lambda: step(R.AdaHedge(3), np.eye(3)), r"pair \(x, y\)"),
        (lambda: mo.run(mo.Squint(2), HALF), r"losses must have shape \(T, 2, 2\)"),
        (lambda: mo.run(mo.Squint(2), [HALF], record_every=0), "record_every must be"),
        (lambda: mo.run(mo.Squint(2), [HALF], on_invalid="drop"), "on_invalid must be"),
        (lambda: mo.Squint(2).step(mo.Squint(3).init(), HALF), r"state.play must have shape"),
        (lambda: mo.Squint(2).step(mo.IProd(2).init(), HALF), "does not fit this Squint"),
        (lambda: mo.Hedge(2).bound(mo.Hedge(2).init(), np.eye(2)), "comparator must be a density"),
        (lambda: R.Squint(2).bound(R.Squint(2).init(), np.diag([1, -1])), "must be a rotation"),
    ],
)
def test_bad_values_and_shapes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mo.Squint(2.5), "dim must be an integer"),
        (lambda: jax.jit(mo.Squint)(2), "dim is static"),
        (lambda: mo.Squint(2, grid=[0.5]), r"use Grid\(rates\)"),
        (lambda: mo.Hedge(2, learning_rate=optax.constant_schedule(1)), "schedule="),
        (lambda: mo.Hedge(2, schedule=0.1), "schedule must be a function"),
        (lambda: mo.Squint(2).init(jnp.bfloat16), "dtype must be one of"),
        (lambda: step(mo.Squint(2), HALF + 0j), r"init\(dtype=jnp.complex64\)"),
        (lambda: mo.Hedge(2, prior=HALF + 0j).init("float32"), "prior is complex"),
        (lambda: step(mo.Squint(2), [["a", "b"], ["c", "d"]]), "must hold numbers"),
        (lambda: step(R.AdaHedge(2), ([1j, 0], [1, 0])), "x must be real"),
        (lambda: mo.Squint(2).step({"play": HALF}, HALF), "checkpoint with matrix_online.load"),
        (lambda: mo.run(mo.Squint, [HALF]), "learner must be a learner"),
    ],
)
def test_bad_types_name_their_cause(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_shape_error_is_also_an_assertion_error_as_in_chex():
    with pytest.raises(AssertionError, match="loss must have shape"):
        step(mo.Hedge(2), np.ones(2))


def test_a_double_state_is_never_silently_narrowed():
    with jax.enable_x64():
        state = jax.device_get(mo.Hedge(2).init())
    with pytest.raises(ValueError, match="jax_enable_x64"):
        mo.Hedge(2).step(state, HALF)


def test_grids():
    close(mo.Grid.anytime(3).rates, [1 / 2, 1 / 4, 1 / 8], 0)
    close(mo.Grid.anytime(3).masses, [2 / 3, 2 / 9, 1 / 9], 1e-15)
    close(mo.Grid([0.5, 0.1]).masses, [0.5, 0.5], 0)
    assert [len(mo.Grid.for_horizon(T).rates) for T in (1, 16, 17, 10**6)] == [2, 2, 3, 10]


def test_the_compile_counter_counts():
    with checking.compilations() as compiled:
        jax.jit(lambda x: x + 1)(np.float32(1))
    assert len(compiled) == 1


def test_importing_sets_no_option_and_makes_no_array():
    script = (
        "import jax, optax, chex; before = dict(jax.config.values); import matrix_online;"
        "assert before == dict(jax.config.values);"
        "jax.config.update('jax_num_cpu_devices', 2)"  # refused once any array has been made
    )
    subprocess.run([sys.executable, "-W", "error:::matrix_online", "-c", script], check=True)
