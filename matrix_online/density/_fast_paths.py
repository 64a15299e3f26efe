"""The faster ways through a chunk of rounds that Hedge and its kin offer."""

import functools
from typing import Any

from matrix_online._core.state import Block, FastPaths, Kernel
from matrix_online.density import _blocks as blocks
from matrix_online.density import _lanes as lanes
from matrix_online.density import _native as native


def of_adahedge(learner: Any) -> FastPaths:
    return _self_tuning(
        learner, native.adahedge, blocks.adahedge, Kernel(lanes.adahedge, "lanes", learner.method)
    )


def of_optimistic(learner: Any) -> FastPaths:
    """The lanes would count the rounding of its plays as gaps."""
    return _self_tuning(learner, native.optimistic, blocks.optimistic, None, matrices=2)


def of_tracking(learner: Any) -> FastPaths:
    in_lanes = Kernel(lanes.tracking, "tracking_lanes", learner.method)
    return _self_tuning(learner, native.tracking, blocks.tracking, in_lanes, learner.size)


def of_hedge(learner: Any) -> FastPaths:
    return FastPaths(
        Block(learner._update_block, "one pass"),
        native.hedge_offer(learner, native.hedge),
        Kernel(lanes.hedge, "hedge_lanes", learner.method),
    )


def _self_tuning(
    learner: Any, in_turn: Any, in_block: Any, in_lanes: Kernel | None, matrices: int = 1
) -> FastPaths:
    kernel = native.hedge_offer(learner, in_turn)
    if learner.prior is not None:  # what is decomposed depends on the rate, and so on the plays
        return FastPaths(kernel=kernel, why_no_block="with a prior takes its rounds one by one")
    block = Block(functools.partial(in_block, learner), "one pass", matrices)
    return FastPaths(block, kernel, in_lanes)
