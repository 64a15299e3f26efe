"""An optax state that holds those of `as_optax`, from a checkpoint of any release."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from matrix_online._inputs.arguments import state_dtype
from matrix_online._optax.matrices import Origin, uniform_like
from matrix_online._optax.state import is_adapter_state, is_learner_state
from matrix_online._saving.stored import Stored, steps_of
from matrix_online.density import _upgrades as density
from matrix_online.density._adahedge import AdaHedgeState
from matrix_online.density._losses import HermitianLosses
from matrix_online.density._optimistic import OptimisticState
from matrix_online.density._tracking import TrackingState

Steps = tuple[str, ...]

# For each state of today: its migration, and an array that only its old layout has.
_UPGRADES = {
    AdaHedgeState: (density.adahedge, ".private.log_prior"),
    OptimisticState: (density.optimistic, ".private.hint"),
    TrackingState: (density.tracking, ".private.plays"),
}


def holds_adapter(template: Any) -> bool:
    return any(map(is_adapter_state, jax.tree.leaves(template, is_leaf=is_adapter_state)))


def restore_optimiser(checkpoint: Any, template: Any) -> Any:
    """The arrays of the checkpoint, in the structure of `template`."""
    wanted = jax.tree.leaves_with_path(template)
    plain = _without_boxes([steps_of(path) for path, _ in wanted])
    saved = {plain(steps_of(path)): x for path, x in jax.tree.leaves_with_path(checkpoint)}
    for path, adapter in jax.tree.leaves_with_path(template, is_leaf=is_adapter_state):
        if is_adapter_state(adapter):
            for leaf, state in jax.tree.leaves_with_path(
                adapter.learners, is_leaf=is_learner_state
            ):
                places = (
                    plain((*steps_of(path), x, *steps_of(leaf))) for x in ("learners", "priors")
                )
                saved = _migrated(saved, state, *places)

    shapes = {plain(steps_of(path)): np.shape(leaf) for path, leaf in wanted}
    if odd := sorted(saved.keys() ^ shapes.keys()):
        side = "it" if odd[0] in saved else "the optimiser"
        raise ValueError(
            f"The dictionary does not fit this optimiser: only {side} has {'/'.join(odd[0])}. Of a "
            "larger checkpoint, pass the part that holds the optimiser's state."
        )
    for steps, shape in shapes.items():
        if np.shape(saved[steps]) != shape:
            raise ValueError(
                f"The dictionary does not fit this optimiser: {'/'.join(steps)} has the shape "
                f"{np.shape(saved[steps])} there, and {shape} here."
            )
    return jax.tree.unflatten(jax.tree.structure(template), [jnp.asarray(saved[x]) for x in shapes])


def _without_boxes(paths: list[Steps]) -> Any:
    """flax NNX puts each array under the key "value", in some ways of saving and not in others.

    So that key is left out of a path, unless two of the optimiser's paths differ only by it.
    """

    def stripped(steps: Steps) -> Steps:
        return tuple(step for step in steps if step != "value")

    is_clear = len(set(map(stripped, paths))) == len(paths)
    return stripped if is_clear else lambda steps: steps


def _migrated(saved: dict[Steps, Any], like: Any, place: Steps, prior: Steps) -> dict[Steps, Any]:
    """With the learner's state at `place` in today's layout."""
    own = {steps: x for steps, x in saved.items() if steps[: len(place)] == place}
    arrays = {".".join(("", *steps[len(place) :])): np.asarray(x) for steps, x in own.items()}
    if ".play" in arrays:
        state_dtype(arrays[".play"].dtype, HermitianLosses.dtypes)
    upgrade, mark = _UPGRADES.get(type(like.private), (None, None))
    if not (upgrade and mark in arrays and density.has_spectrum(arrays) and prior in saved):
        return saved

    def of_matrix(stored: Stored, _: Any) -> Stored:
        arrays = dict(stored.arrays)
        U, is_gentle, _ = Origin.unpacked(jnp.asarray(arrays.pop("prior")))
        # Without a gentle start, Optimistic began at I/d whatever its prior.
        U = U if is_gentle else uniform_like(U)
        return stored._replace(arrays=upgrade(arrays, U))

    new = Stored("", arrays | {"prior": np.asarray(saved[prior])}, {}).map(of_matrix, None).arrays
    others = {steps: x for steps, x in saved.items() if steps not in own}
    return others | {(*place, *path.split(".")[1:]): x for path, x in new.items()}
