"""The claims of the paper, on seeded random and adaptive streams."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import matrix_online as mo
from tests.support import data, reference
from tests.support.checking import close
from tests.support.zoo import DENSITY_KINDS

pytestmark = [
    pytest.mark.further("kind", "learner"),
    pytest.mark.usefixtures("x64"),
    pytest.mark.lenient,
]
DIM, ROUNDS = 3, 300
PRIOR = data.density(DIM, 5, is_complex=True)
DEFAULT = {kind: kind(DIM) for kind in DENSITY_KINDS}
COMPARATORS = np.array(
    [PRIOR, np.eye(DIM) / DIM, data.density(DIM, 1)]
    + [np.outer(v, v.conj()) for v in data.unit(data.gaussian((8, DIM), is_complex=True))]
)


def adversary(style, key, state):
    """A random projector; the play's top direction; that, shaken; or one fixed loss."""
    noise = jax.random.normal(key, (DIM,), complex)
    top = jnp.linalg.eigh(state.play)[1][:, -1]
    v = jnp.stack([noise, top, top + 0.4 * noise, jnp.arange(DIM) + 0j])[style]
    projector = jnp.outer(v, v.conj()) / jnp.vdot(v, v)
    return jnp.where(style == 3, jnp.eye(DIM) - projector, projector)


@functools.cache
def play_every_style(learner):
    def one(style, seed):
        opponent = functools.partial(adversary, style)
        key = jax.random.key(seed)
        return mo.simulate(learner, opponent, rounds=ROUNDS, key=key, record=record)[1]

    history = jax.jit(jax.vmap(one))(jnp.arange(12) % 4, jnp.arange(12))
    assert history.valid.all()
    return jax.device_get(history.records)


def record(learner, state):
    """All that any test here reads, so that each learner is played once."""
    found = {"regrets and bounds": regrets_and_bounds(learner, state)}
    if type(learner) in (mo.Squint, mo.IProd) and learner.prior is None:
        queries = learner.log_potential, learner.rate_weights, learner.variance, learner.bound
        found["potential"] = [query(state) for query in queries]
    if isinstance(learner, mo.SharedSquint):
        found["clock"] = state.private.clock
    return found


def regrets_and_bounds(learner, state):
    def both(comparator):
        return jnp.stack([learner.regret(state, comparator), learner.bound(state, comparator)])

    return jnp.concatenate([both(None)[None], jax.vmap(both)(COMPARATORS)]).T


@pytest.mark.parametrize(
    "learner",
    [*DEFAULT.values()]
    + [kind(DIM, prior=PRIOR, discount=0.9) for kind in (mo.Squint, mo.IProd)]
    + [
        mo.AdaHedge(DIM, prior=PRIOR),
        mo.Hedge(DIM, prior=PRIOR, schedule=lambda t: 1.1 + jnp.sin(t)),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_regret_is_within_the_bound_at_all_times_for_any_comparator(learner):
    regrets, bounds = np.moveaxis(play_every_style(learner)["regrets and bounds"], 2, 0)
    assert np.isfinite(bounds).all()
    assert (regrets <= bounds + 1e-12).all()
    assert (regrets[..., 0:1] >= regrets - 1e-12).all()  # None is the best comparator


@pytest.mark.parametrize("kind", [mo.Squint, mo.IProd])
def test_the_potential_never_rises_and_the_closed_form_holds(kind):
    learner = DEFAULT[kind]
    close(learner.log_potential(learner.init()), 0, 1e-15)
    potentials, weights, variances, bounds = play_every_style(learner)["potential"]
    assert np.diff(potentials, prepend=0).max() <= 1e-13  # eps times an exponent of some hundreds
    commuting = np.arange(len(potentials)) % 2 == 1
    assert potentials[~commuting, -1].max() < -1e-3
    if kind is mo.IProd:  # only Golden-Thompson loses anything
        close(potentials[commuting], 0, 1e-12)
    close(weights.sum(-1), 1, 1e-14)
    c = np.log(DIM) + 2 * np.log(12)
    assert (bounds <= 2.122 * np.sqrt(variances * c) + 2 * c).all()


@pytest.mark.slow
def test_hedge_stays_within_its_classic_bounds():
    limit = np.sqrt(ROUNDS / 2 * np.log(DIM))
    tuned = play_every_style(mo.Hedge(DIM, horizon=ROUNDS))["regrets and bounds"][:, -1, :, 0]
    assert limit / 2 < tuned[:, 0].max() <= limit
    assert tuned[:, 1].max() <= limit + 1e-12
    anytime = play_every_style(DEFAULT[mo.Hedge])["regrets and bounds"][:, :, 1, 0]
    assert (anytime <= np.sqrt(np.arange(1, ROUNDS + 1) * np.log(DIM))).all()


@pytest.mark.slow
def test_the_shared_clock_moves_by_at_most_one():
    clocks = play_every_style(DEFAULT[mo.SharedSquint])["clock"]
    ticks = np.diff(clocks, prepend=0)
    assert ticks.min() >= -1e-10
    assert 0.1 < ticks.max() <= 1


def test_iprod_is_the_commutative_product():
    learner, product = mo.IProd(DIM, grid=mo.Grid([0.4])), np.eye(DIM)
    state = learner.init(complex)
    for loss in data.losses(10, DIM, is_complex=True):
        factor = np.eye(DIM) + 0.4 * mo.regret_matrix(state.play, loss)
        product = mo.commutative_product(product, factor)
        state, play = learner.step(state, loss)
    close(play, product / np.trace(product), 1e-13)
    close(learner.log_potential(state), np.log(np.trace(product).real / DIM), 1e-13)


@pytest.mark.parametrize(("kind", "gain"), [(mo.Squint, lambda x: x - x * x), (mo.IProd, np.log1p)])
def test_diagonal_losses_give_the_vector_algorithm(kind, gain):
    losses = np.random.default_rng(0).random((50, DIM))
    exponents, play = np.zeros((12, DIM)), np.full(DIM, 1 / DIM)
    for loss in losses:
        exponents += gain(np.outer(reference.RATES, play @ loss - loss))
        shares = softmax(np.log(reference.RATES * reference.MASSES)[:, None] + exponents)
        play = shares.sum(0)
    learner = kind(DIM)
    state, _ = mo.run(learner, [np.diag(loss) for loss in losses])
    close(state.play, np.diag(play), 1e-13)
    close(learner.rate_weights(state), shares.sum(1), 1e-13)


def test_diagonal_losses_give_vector_hedge():
    losses = np.random.default_rng(0).random((50, DIM))
    state, _ = mo.run(mo.Hedge(DIM, learning_rate=0.7), [np.diag(loss) for loss in losses])
    close(state.play, np.diag(softmax(-0.7 * losses.sum(0))), 1e-13)


@pytest.mark.parametrize("kind", DENSITY_KINDS)
@pytest.mark.parametrize("tied", [False, True])
def test_a_change_of_basis_changes_nothing(kind, tied):
    learner, basis = kind(DIM), data.unitary(DIM, is_complex=True)
    losses = data.losses(30, DIM, is_complex=True)
    if tied:  # two best directions, with different variances
        losses = np.array(15 * [np.diag([0.2, 0, 1]), np.diag([0.2, 0.4, 1])]) + 0j
    state, turned = (mo.run(learner, x)[0] for x in (losses, basis @ losses @ data.adjoint(basis)))
    close(turned.play, basis @ state.play @ data.adjoint(basis), 1e-12)
    close(learner.regret(turned), learner.regret(state), 1e-12)
    close(learner.bound(turned), learner.bound(state), 1e-10)
