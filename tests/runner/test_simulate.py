import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import matrix_online as mo
from tests.support import checking
from tests.support.checking import close, same_results, same_trees

LEARNER, KEY = mo.Squint(2), jax.random.key(1)


def coin(key, state):
    return jnp.diag(jax.random.uniform(key, (2,)))


def sometimes_too_large(key, state):
    return 1.05 * coin(key, state)


@pytest.mark.parametrize("adversary", [coin, sometimes_too_large])
def test_a_resumed_run_goes_on_as_the_unbroken_one(adversary):
    options = {"key": KEY, "on_invalid": "skip"}
    whole, history = mo.simulate(LEARNER, adversary, rounds=5000, **options)
    middle, _ = mo.simulate(LEARNER, adversary, rounds=777, **options)
    end, late = mo.simulate(LEARNER, adversary, rounds=4223, state=middle, **options)
    same_trees(end, whole)
    same_trees(late.loss, history.loss[777:])
    assert whole.rounds > 4000  # a rejected round is not drawn again and again
    assert len(np.unique(history.loss)) > 4000


def test_an_invalid_loss_raises_with_the_state_before_it():
    with pytest.raises(mo.InvalidLossError, match="outside loss_range") as caught:
        mo.simulate(LEARNER, sometimes_too_large, rounds=500, key=KEY)
    before, _ = mo.simulate(LEARNER, sometimes_too_large, rounds=caught.value.round, key=KEY)
    same_trees(caught.value.state, before)


def test_going_on_after_an_error_does_not_repeat_a_motion():
    learner, turn = mo.rotations.AdaHedge(2, motion=True), np.array([[0, -1], [1, 0]])

    def blind(key, state):
        return mo.rotations.Pairs([1, 0], [np.nan, 0], motion=turn)

    with pytest.raises(mo.InvalidLossError) as caught:
        mo.simulate(learner, blind, rounds=1)
    state, _ = mo.simulate(learner, blind, rounds=1, state=caught.value.state, on_invalid="skip")
    close(learner.rotation(state), turn)


def test_under_jit_and_vmap():
    def run(key):
        regret = type(LEARNER).regret
        return mo.simulate(LEARNER, coin, rounds=25, key=key, record=regret, record_every=10)

    keys = jax.random.split(KEY)
    states, histories = jax.jit(jax.vmap(run))(keys)
    state, history = run(keys[1])
    same_results(LEARNER, jax.tree.map(lambda x: x[1], states), state)
    close(histories.records[1], history.records)
    assert history.records.shape == (2,)
    assert not np.allclose(histories.loss[0], histories.loss[1])


def test_the_adversary_sees_the_play_and_may_be_differentiated():
    plain = mo.Hedge(2, method="eigh")  # the quickest to differentiate

    def total(size):
        return mo.simulate(plain, lambda _, state: size * state.play, rounds=6)[1].loss.sum()

    close(jax.value_and_grad(total)(0.5), (1.5, 3.0))


def test_complex_and_low_rank_losses_and_no_rounds():
    loss = mo.LowRank(np.array([[0.6], [0.8j]]))
    state, _ = mo.simulate(LEARNER, lambda key, state: loss, rounds=3)
    same_results(LEARNER, state, mo.run(LEARNER, 3 * [loss])[0])
    assert mo.simulate(LEARNER, coin, rounds=0)[1].loss.shape == (0,)


def test_a_plain_dataclass_is_an_adversary_and_may_change():
    @dataclasses.dataclass
    class Constant:
        loss: np.ndarray

        def __call__(self, key, state):
            return self.loss

    adversary = Constant(np.eye(2))
    close(mo.simulate(LEARNER, adversary, rounds=2)[1].loss, [1, 1])
    adversary.loss = np.ma.masked_equal(np.eye(2), 1)
    with pytest.raises(mo.InvalidLossError, match="not finite"):
        mo.simulate(LEARNER, adversary, rounds=2)


def multiple_of_identity(size, dim, key, state):
    return size * jnp.eye(dim)


def scaled_play(factors, learner, state):
    return factors * state.play[0]


def test_the_arrays_and_floats_of_a_partial_are_traced():
    def outcome(size, factors):
        adversary, record = Partial(multiple_of_identity, size, 2), Partial(scaled_play, factors)
        history = mo.simulate(LEARNER, adversary, rounds=1, record=record)[1]
        return history.loss[0], history.records[0, 0]

    factors = np.float32([2, 2])
    close(outcome(0.25, factors), [0.25, 1])
    factors *= 3
    with checking.compilations() as compiled:
        close(outcome(0.75, factors), [0.75, 3])
    assert not compiled
    close(jax.vmap(outcome)(np.float32([0.5]), factors[None]), [[0.5], [3]])


def test_a_partial_may_read_its_arguments_in_python():
    def adversary(size, key, state):
        return np.eye(2) * (1 if size > 0.5 else 0)

    close(mo.simulate(LEARNER, Partial(adversary, 0.75), rounds=1)[1].loss, [1])
