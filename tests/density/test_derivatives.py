"""The contract test has the default method and the scan; these are the other paths.

Reverse mode transposes the forward rules, so it tests those too. Forward mode runs for Hedge alone.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import matrix_online as mo
from tests.support import checking, data
from tests.support.checking import slow
from tests.support.zoo import DENSITY_KINDS

pytestmark = pytest.mark.further("kind", "options")

PROBE = data.hermitian((3, 3), 9, is_complex=True)


def outcome(learner, losses, solver="scan"):
    state, history = mo.run(learner, losses, solver=solver)
    summary = learner.regret(state) + learner.bound(state)
    return history.loss.sum() + (state.play * PROBE).sum().real + summary


@pytest.mark.parametrize(
    ("kind", "options", "solver"),
    [slow(kind, {}, "parallel") for kind in DENSITY_KINDS]
    + [slow(mo.Squint, {"method": "eigh"}, "scan"), (mo.IProd, {"method": "matmul"}, "scan")]
    + [(mo.Hedge, {"method": "eigh"}, "parallel")],
)
@pytest.mark.slow
def test_through_complex_losses(kind, options, solver, x64):
    losses, direction = (data.losses(4, 3, seed, is_complex=True) for seed in (0, 1))
    losses[0] = np.diag([0.1, 0.6, 0.6])  # a tie after the first round, too
    learner = kind(3, **options)
    checking.check_derivatives(
        lambda x: outcome(learner, x, solver), losses, direction, forward=kind is mo.Hedge
    )


@pytest.mark.parametrize("kind", [mo.Squint, mo.AdaHedge])
def test_through_the_prior_at_the_identity(kind, x64):
    losses, uniform = data.losses(4, 3, is_complex=True), np.eye(3, dtype=complex) / 3
    direction = data.density(3, is_complex=True) - uniform
    checking.check_derivatives(
        lambda u: outcome(kind(3, prior=u), losses), uniform, direction, forward=False
    )


def test_through_a_low_rank_factor(x64):
    factors, direction = data.gaussian((2, 4, 3, 1), is_complex=True) / 5
    checking.check_derivatives(
        lambda f: outcome(mo.IProd(3), mo.LowRank(f)), factors, direction, forward=False
    )


@pytest.mark.parametrize("kind", DENSITY_KINDS)
def test_finite_in_float32_on_flat_and_rejected_rounds(kind):
    learner = kind(3)
    losses = np.float32([0 * np.eye(3), np.eye(3) / 2, np.full((3, 3), np.nan), np.diag([1, 0, 0])])
    gradient = jax.grad(lambda x: jax.lax.scan(learner.step, learner.init(), x)[0].play[0, 0])
    grad = np.asarray(jax.jit(gradient)(losses))
    assert np.isfinite(grad).all()
    assert np.any(grad[3])
    assert not np.any(grad[2])


@pytest.mark.lenient
def test_a_learning_rate_is_tuned_by_gradient():
    losses = data.losses(200, 3)

    @jax.jit
    @jax.value_and_grad
    def total_loss(log_rate):
        return mo.run(mo.Hedge(3, learning_rate=jnp.exp(log_rate)), losses)[1].loss.sum()

    adam, log_rate = optax.adam(0.3), jnp.log(jnp.float32(0.01))
    state, first = adam.init(log_rate), total_loss(log_rate)[0]
    for _ in range(30):
        last, grad = total_loss(log_rate)
        update, state = adam.update(grad, state)
        log_rate += update
    assert last < first - 3


def test_a_schedule_may_close_over_what_is_differentiated():
    losses = data.losses(1100, 2)  # long enough for "auto" to consider blocks

    def total_loss(**rate):
        return mo.run(mo.Hedge(2, **rate), losses)[1].loss.sum()

    scheduled = jax.grad(lambda rate: total_loss(schedule=optax.constant_schedule(rate)))(0.1)
    checking.close(scheduled, jax.grad(lambda rate: total_loss(learning_rate=rate))(0.1), 0, 1e-5)
