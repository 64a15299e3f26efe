"""Weighted pairs, known motion, and the ways in which a stream can be written."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matrix_online as mo
from matrix_online import rotations as R
from matrix_online._linalg.arrays import matmul
from tests.support import checking, data
from tests.support.checking import assert_rotation, close, same_results, same_trees
from tests.support.zoo import CASES, part

MOVING = R.AdaHedge(3, motion=True)
QUARTER = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
UP_AND_NORTH = [[0, 0, 1], [0, 1, 0]]


def random_rounds(rounds=20, seed=0):
    """Two pairs a round, with weights that sum to less than 1, and any motion."""
    x, y = data.gaussian((2, rounds, 2, 3), seed)
    motions = np.array([data.rotation(3, 100 * seed + t) for t in range(rounds)])
    return R.Pairs(x, y, np.random.default_rng(seed).random((rounds, 2)) / 2, motions)


def frames_of(motions):
    frames = [np.eye(motions.shape[-1])]
    for motion in motions:
        frames.append(motion @ frames[-1])
    return np.array(frames[1:])


def test_the_worked_example():
    rounds = [
        R.Pairs(UP_AND_NORTH, [[0, 0, 1], [-1, 0, 0]], [1, 0.5]),
        R.Pairs(UP_AND_NORTH, [[0.6, 0, 0.8], [0, -1, 0]], [2, 0.5], QUARTER),
        R.Pairs(2 * [[1, 0, 0]], [[0, -0.8, 0.6], 3 * [np.nan]], [1, 0], QUARTER),
    ]
    state, history = mo.run(MOVING, rounds)
    close(history.loss, [1.5, 1.119501, 0.466008])
    close([MOVING.regret(state), MOVING.bound(state)], [2.932586, 4.605410])
    close(MOVING.rotation(state)[:, 0], [0, -0.883788, 0.467888])

    before = mo.run(MOVING, rounds[:2])[0]
    for weight in (1, [1]):
        last = R.Pairs([1, 0, 0], [0, -0.8, 0.6], weight, QUARTER)
        same_results(MOVING, MOVING.step(before, last)[0], state)


@pytest.mark.parametrize(
    "name", ["Minimax-fixed", "GradientDescent", "LieGradient", "IProd", "Tracking", "Custom"]
)
def test_a_motion_is_a_change_of_frame(name):
    case = CASES[f"rotations.{name}"]
    learner = dataclasses.replace(case.learner, motion=True)
    (xs, ys), motions, other = case.stream(12), random_rounds(12).motion, data.rotation(3, 5)
    frames = frames_of(motions)

    def play(ys, motions):
        return mo.run(learner, R.Pairs(xs[:, None], np.float32(ys[:, None]), motion=motions))

    still, expected = play(ys, np.tile(np.eye(3), (12, 1, 1)))
    state, history = play(np.einsum("tij,tj->ti", frames, ys), motions)
    close(history.loss, expected.loss)
    close(state.play, frames[-1] @ still.play)
    close(learner.regret(state, frames[-1] @ other), learner.regret(still, other), 1e-4)
    if name == "IProd":
        close(learner.rotation(state), frames[-1] @ learner.rotation(still), 1e-4)
        close(learner.bound(state, frames[-1] @ other), learner.bound(still, other), 1e-4)


def test_the_frame_stays_a_rotation():
    rounds = jax.tree.map(lambda x: np.repeat(x, 50_000, 0), random_rounds(1))
    assert_rotation(MOVING.rotation(mo.run(MOVING, rounds)[0]), 2e-6)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("weight", [1, -1e-50], "a weight is negative"),
        ("weight", [np.nan, 1], "a weight is negative or not finite"),
        ("weight", [1, np.inf], "a weight is negative or not finite"),
        ("weight", [3e38, 3e38], "overflowed"),
        ("motion", np.diag([1, 1, -1]), "is not a rotation"),
        ("motion", 1.001 * QUARTER, "is not a rotation"),
        ("motion", np.full((3, 3), np.nan), "motion is not finite"),
        ("y", [[1, 0, 0], [0, 0, 0]], "zero vector"),
        ("x", [[1, 0, 0], [0, np.inf, 0]], "not finite"),
    ],
)
def test_a_bad_round_is_rejected_by_name(field, value, cause):
    rounds = random_rounds(4)
    getattr(rounds, field)[2] = value
    with pytest.raises(mo.InvalidLossError, match=f"Round 2: .*{cause}") as caught:
        mo.run(MOVING, rounds)
    same_trees(caught.value.state, mo.run(MOVING, part(rounds, slice(2)))[0])
    assert mo.run(MOVING, rounds, on_invalid="skip")[1].valid.tolist() == [1, 1, 0, 1]


def test_squint_takes_weights_that_sum_to_one():
    learner, (xs, ys) = R.Squint(3, grid=mo.Grid([0.5, 0.25])), data.pairs(10, 3)
    thrice = R.Pairs(*(np.repeat(v[:, None], 3, 1) for v in (xs, ys)), weight=1 / 3)
    once = thrice._replace(weight=np.tile([0.0, 1, 0], (10, 1)))
    same_results(learner, mo.run(learner, thrice)[0], mo.run(learner, once)[0])
    with pytest.raises(mo.InvalidLossError, match="sum to more than 1"):
        mo.run(learner, thrice._replace(weight=0.34))


@pytest.mark.parametrize(
    ("learner", "loss", "message"),
    [
        (R.AdaHedge(3), R.Pairs([1, 0, 0], [1, 0, 0], motion=QUARTER), "with motion=True"),
        (R.WaterFilling(3), R.Pairs([1, 0, 0], [1, 0, 0], 1), "one pair a round, with no weight"),
        (R.GradientDescent(3), R.Pairs(UP_AND_NORTH, UP_AND_NORTH), "one pair a round"),
        (MOVING, R.Pairs(UP_AND_NORTH, UP_AND_NORTH, [1, 1, 1]), "weight must have shape"),
        (MOVING, R.Pairs(UP_AND_NORTH, [1, 0, 0]), "y must have shape"),
        (MOVING, R.Pairs([1, 0, 0], [1, 0, 0], motion=np.eye(2)), "motion must have shape"),
    ],
)
def test_a_round_of_the_wrong_kind_is_an_error(learner, loss, message):
    with pytest.raises(ValueError, match=message):
        learner.step(learner.init(), loss)


def test_streams_that_are_easily_misread():
    learner, (xs, ys) = R.AdaHedge(3), data.pairs(2, 3)
    with pytest.warns(UserWarning, match=r"read as \(xs, ys\).*not as the two pairs") as caught:
        state, _ = mo.run(learner, (tuple(xs), tuple(ys)))
    assert caught[0].filename == __file__
    same_trees(state, mo.run(learner, (xs, ys))[0])
    with pytest.raises(ValueError, match=r"list\(zip\(xs, ys\)\)"):
        mo.run(learner, zip(xs, ys, strict=True))
    with pytest.raises(ValueError, match="Single rounds go to `step`, or to `run` as a list"):
        mo.run(MOVING, iter([part(random_rounds(), 0)]))
    with pytest.raises(ValueError, match="fill up with pairs of weight 0"):
        mo.run(learner, [R.Pairs(xs, ys), R.Pairs(xs[:1], ys[:1])])


def test_the_scale_of_vectors_and_weights_does_not_matter():
    rng, rounds = np.random.default_rng(0), random_rounds()
    plain, expected = mo.run(MOVING, rounds)
    for power in rng.integers(-100, 120, 12):
        x, y = (v * 2.0 ** rng.integers(-900, 900, (20, 2, 1)) for v in rounds[:2])
        scaled = rounds._replace(x=x, y=y, weight=rounds.weight * 2.0**power)
        state, history = mo.run(MOVING, scaled)
        close(state.play, plain.play)
        close(MOVING.rotation(state), MOVING.rotation(plain))
        close(np.float64(history.loss) / 2.0**power, expected.loss)
        close(float(MOVING.bound(state)) / 2.0**power, MOVING.bound(plain))
    for tiny in (1e-36, 1e-60):
        with pytest.raises(mo.InvalidLossError, match="scale of the data is too small"):
            mo.run(MOVING, rounds._replace(weight=tiny * rounds.weight))


def test_a_jump_in_the_weights_loses_no_round():
    rounds = random_rounds()
    later = mo.run(MOVING, rounds._replace(weight=np.vstack([[0, 0], rounds.weight[1:]])))[0]
    weight = np.vstack([[1e-30, 0], 1e10 * rounds.weight[1:]])
    state, _ = mo.run(MOVING, rounds._replace(weight=weight))
    assert MOVING.regret(state) <= MOVING.bound(state) <= 2e10 * MOVING.bound(later)
    close(MOVING.rotation(state), MOVING.rotation(later))


def test_pairs_that_cancel_do_not_set_the_rate():
    x, y = data.gaussian((2, 3))
    state, _ = mo.run(MOVING, [R.Pairs([x, 3 * x], [y, -7 * y], [1, 1], np.eye(3))])
    close(state.play, np.zeros((3, 3)), 0)
    assert MOVING.regret(state) <= MOVING.bound(state) < 1e-5


def test_derivatives_through_weights_and_motion(x64):
    probe = data.gaussian((3, 3), 1)

    def outcome(readings):
        turn, *ys = readings
        K, identity = jnp.cross(turn[None] / 4, jnp.eye(3)), jnp.eye(3)
        motion = identity + 2 * matmul(K, identity + K) / (1 + (turn**2).sum() / 16)  # Cayley's map
        pairs = R.Pairs(identity[1:], jnp.stack(ys), (readings[1:] ** 2).sum(1), motion)
        return (MOVING.step(MOVING.init(), pairs)[1] * probe).sum()

    readings, direction = jnp.asarray(data.gaussian((2, 3, 3)))
    checking.check_derivatives(outcome, readings, direction)
    checking.assert_exact_products(outcome, readings)
