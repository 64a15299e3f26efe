"""The family of rotation learners: a round's gain, the known motion, the regret, and the queries.

A known motion is taken out before a learner sees a round. The *frame* F is the product of all
motions so far. A trajectory that follows them is F R for a fixed R, and y . F R x = (F^T y) . R x.
So the learner plays the usual game on the readings F^T y, in the *resting frame*, and what it
plays there is multiplied by F on the way out.
"""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._core.learner import Learner, read_state
from matrix_online._core.state import State, Update
from matrix_online._linalg.arrays import inner, matmul, square_product
from matrix_online._linalg.singular import svd
from matrix_online._linalg.sums import Sum
from matrix_online.rotations import _pairs as pairs
from matrix_online.rotations import _vectors as vectors
from matrix_online.rotations._group import nearest_rotation, polished, read_rotation
from matrix_online.rotations._pairs import Pairs
from matrix_online.rotations._sampling import draw_for_instance, draw_from_hull
from matrix_online.rotations._vectors import apply, dot, mean_of
from matrix_online.rotations._wahba import smallest_best_rotation


class RotationState(NamedTuple):
    correlation: Sum  # S, the sum of M
    gains: Sum
    own: Any


class MovingState(NamedTuple):
    """`RotationState` in the resting frame, for a learner with `motion=True`."""

    correlation: Sum
    gains: Sum
    own: Any
    frame: Array  # F
    resting_play: Array  # F^T times the play; kept, since forming it anew would let it drift


class Round(NamedTuple):
    """A round as a learner sees it, in the resting frame."""

    x: Array
    y: Array
    M: Array  # sum_i weight_i y_i x_i^T
    weight: Array  # sum_i weight_i
    W: Array  # the play that meets this round
    gain: Array  # sum_i weight_i y_i . E[R x_i]
    frame: Array | None  # F, after this round's motion

    def added_to(self, old: RotationState) -> RotationState:
        return RotationState(old.correlation.plus(self.M), old.gains.plus(self.gain), old.own)

    def update(self, W: Array, sums: RotationState) -> Update:
        """The end of the round, given the next play in the resting frame."""
        paid = self.weight - self.gain
        if self.frame is None:
            return Update(W, sums, paid)
        return Update(square_product(self.frame, W), MovingState(*sums, self.frame, W), paid)


@dataclasses.dataclass(frozen=True, eq=False)
class RotationLearner(Learner):
    """Holds a matrix W, draws a rotation R with E[Rx] = Wx / max(1, |Wx|), and loses 1 - y . E[Rx].

    Each final class has the field `motion`.
    """

    _dtypes = ("float32", "float64")
    # Whether W is always a mean of rotations. Only then does a sample match W on every vector at
    # once, and only then can a round hold several pairs.
    _plays_in_hull: ClassVar[bool] = False
    _most_weight: ClassVar[float] = math.inf  # of a round
    # Whether `rotation` is the best fit to the data. If not, it is the rotation nearest to W.
    _estimates_from_correlation: ClassVar[bool] = False

    def mean_prediction(self, state: State, x: Any) -> Array:
        """E[Rx] for the direction of x. Without a motion, the next loss is 1 - mean . y.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.rotations.GradientDescent(2, learning_rate=0.5)
            >>> state, _ = learner.step(learner.init(), ([1, 0], [0, 1]))
            >>> print(learner.mean_prediction(state, [1, 0]))
            [0.  0.5]
        """
        return self._mean_prediction(read_state(self, state), self._read_instance(x))

    def sample(self, state: State, key: Array, x: Any) -> Array:
        """A proper rotation R, drawn so that E[Rx] is `mean_prediction(state, x)`.

        Examples:
            >>> import jax, numpy as np, matrix_online as mo
            >>> learner = mo.rotations.AdaHedge(2)
            >>> R = learner.sample(learner.init(), jax.random.key(0), [1, 0])
            >>> print(f"{np.linalg.det(R):.3f}")
            1.000
        """
        return self._sample(read_state(self, state), key, self._read_instance(x))

    def rotation(self, state: State) -> Array:
        """One deterministic estimate of the rotation now. It has no regret bound of its own.

        Where the data leave a choice, it is the smallest turn that fits them.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.rotations.AdaHedge(2)
            >>> state, _ = learner.step(learner.init(), ([1, 0], [0, 1]))
            >>> print(learner.rotation(state).round().astype(int))
            [[ 0 -1]
             [ 1  0]]
        """
        return self._rotation(read_state(self, state))

    # What a final class supplies, beside `_start` and `_update`.

    @abc.abstractmethod
    def _guarantee(self, state: State, comparator: Array) -> Array:
        """The bound on the regret against a rotation, which is given in the resting frame."""

    def _draw(self, play: Array, key: Array, x: Array) -> Array:
        return draw_from_hull(key, play) if self._plays_in_hull else draw_for_instance(key, play, x)

    # What a final class calls.

    def _first(self, W: Array, own: Any = ()) -> tuple[Array, RotationState | MovingState]:
        """The result of `_start`, from the first play and the learner's own part of the state."""
        sums = RotationState(Sum.zeros(W.shape, W.dtype), Sum.zeros((), W.dtype), own)
        if not self._moves():
            return W, sums
        return W, MovingState(*sums, jnp.eye(self.dim, dtype=W.dtype), W)

    def _observe(self, state: State, loss: Pairs) -> Round:
        """Applies the motion, and finds what the play gains."""
        (x, y, weights, motion), W, F = loss, state.play, None
        if self._moves():
            W, F = state.private.resting_play, state.private.frame
            if motion is not None:
                F = polished(square_product(motion, F))
            y = apply(F.T, y) if y.ndim == 1 else matmul(y, F)
        if weights is None:
            M, weight = jnp.outer(y, x), jnp.ones((), W.dtype)
        elif x.ndim == 1:
            M, weight = jnp.outer(weights * y, x), weights
        else:
            M, weight = matmul((weights[:, None] * y).T, x), weights.sum()
        gain = inner(W, M) if self._plays_in_hull else dot(y, mean_of(W, x))
        return Round(x, y, M, weight, W, gain, F)

    # The hooks of `Learner`.

    def _moves(self) -> bool:
        return getattr(self, "motion", False)

    def _parse(self, name: str, losses: Any, leading: tuple[str, ...]) -> Any:
        parsed = pairs.parse(name, losses, leading, self.dim)
        if not isinstance(parsed, Pairs):
            return parsed
        kind = f"rotations.{type(self).__name__}"
        if parsed.motion is not None and not self._moves():
            raise ValueError(f"{name} has a motion, so build the {kind} with motion=True.")
        if self._plays_in_hull:
            return parsed
        rounds = parsed.x.shape[: len(leading)]
        if parsed.weight is not None or parsed.x.shape[len(leading) : -1] not in ((), (1,)):
            raise ValueError(
                f"{kind} takes one pair a round, with no weight. For several pairs or weights, "
                "use rotations.AdaHedge, Tracking, Squint or IProd."
            )
        x, y = (vector.reshape(*rounds, self.dim) for vector in parsed[:2])
        return parsed._replace(x=x, y=y)

    def _stage(self, losses: Any, dtype: np.dtype) -> Pairs:
        return pairs.stage(losses)

    def _screen(self, loss: Pairs, dtype: np.dtype) -> tuple[Pairs, Array]:
        return pairs.screen(loss, dtype, self._most_weight)

    def _read_instance(self, x: Any) -> Any:
        return vectors.read_vectors("x", x, self.dim)

    def _read_comparator(self, comparator: Any) -> Any:
        return read_rotation("comparator", comparator, self.dim)

    @jax.jit
    def _mean_prediction(self, state: State, x: Array) -> Array:
        return mean_of(state.play, vectors.direction_or_nan(x.astype(state.play.dtype)))

    @jax.jit
    def _sample(self, state: State, key: Array, x: Array) -> Array:
        x, fault = vectors.direction(x.astype(state.play.dtype))
        return jnp.where(fault == 0, self._draw(state.play, key, x), jnp.nan)

    @jax.jit
    def _rotation(self, state: State) -> Array:
        sums = state.private
        W = sums.resting_play if self._moves() else state.play
        target = sums.correlation.total if self._estimates_from_correlation else W
        return in_moving_frame(state, smallest_best_rotation(target))

    @jax.jit
    def _regret(self, state: State, comparator: Array | None) -> Array:
        S, gains = state.private.correlation.total, state.private.gains.total
        return gain_of(in_resting_frame(state, comparator), S) - gains

    @jax.jit
    def _bound(self, state: State, comparator: Array | None) -> Array:
        return self._guarantee(state, resolve_comparator(state, comparator))


def in_moving_frame(state: State, matrix: Array) -> Array:
    moves = isinstance(state.private, MovingState)
    return square_product(state.private.frame, matrix) if moves else matrix


def in_resting_frame(state: State, comparator: Array | None) -> Array | None:
    """A comparator is the attitude now. This is where it was before any motion."""
    if comparator is None:
        return None
    comparator = comparator.astype(state.play.dtype)
    moves = isinstance(state.private, MovingState)
    return square_product(state.private.frame.T, comparator) if moves else comparator


def resolve_comparator(state: State, comparator: Array | None) -> Array:
    """In the resting frame, with a best rotation for None."""
    resting = in_resting_frame(state, comparator)
    return nearest_rotation(state.private.correlation.total) if resting is None else resting


def gain_of(rotation: Array | None, S: Array) -> Array:
    """<R, S>. For None it is that of the best R: the sum of the signed singular values."""
    return svd(S, True).values.sum() if rotation is None else inner(rotation, S)
