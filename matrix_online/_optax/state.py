"""The optimiser's state, and how it lines up with the tree of parameters."""

import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._core.state import State


class AdapterState(NamedTuple):
    """Each field has the structure of the parameters, and their leading axes."""

    learners: Any  # a `State` for each leaf
    priors: Any  # as `matrices.Origin` packs them
    scales: Any  # the running spread of the gradients, as `scaling` keeps it

    @property
    def rejected(self) -> Array:
        """How many gradient matrices were rejected, over all leaves and steps."""
        return _count_rejected(self.learners)


class AveragingState(NamedTuple):
    """The state with `average=True`: an `AdapterState`, and the weighted mean of the parameters."""

    learners: Any
    priors: Any
    scales: Any
    means: Any
    excesses: Any  # what rounding has added to the means, as in `Sum`

    @property
    def rejected(self) -> Array:
        """How many gradient matrices were rejected, over all leaves and steps."""
        return _count_rejected(self.learners)


# The other fields have exactly the shapes of the parameters, as Adam's moments do.
OTHER_SHAPES = ("learners", "scales")


def is_learner_state(node: Any) -> bool:
    return isinstance(node, State)


def is_adapter_state(node: Any) -> bool:
    return isinstance(node, AdapterState | AveragingState)


def _count_rejected(learners: Any) -> Array:
    states = jax.tree.leaves(learners, is_leaf=is_learner_state)
    return sum((jnp.sum(state.rejected, dtype=jnp.int32) for state in states), jnp.int32(0))


class Box(NamedTuple):
    """Stands in for a flax NNX `Variable`, in the fields that have other shapes.

    A `Variable` may hold only one array, and its sharding is that of the parameter. The field
    has the name that a `Variable` gives it, so both are saved under the same path.
    """

    value: Any


def with_plain_boxes(tree: Any) -> Any:
    """The tree with a `Box` for each `Variable`."""
    return jax.tree.map(
        lambda node: Box(unboxed(node)) if _is_box(node) else node, tree, is_leaf=_is_box
    )


def unboxed(tree: Any) -> Any:
    """The tree with each `Variable` or `Box` replaced by what it holds. Leaves keep their order."""

    def content(node: Any) -> Any:
        if not _is_box(node):
            return node
        return unboxed(jax.tree.leaves(node, is_leaf=lambda child: child is not node)[0])

    return jax.tree.map(content, tree, is_leaf=_is_box)


def _is_box(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")  # flax is no dependency; if it is in use, it is loaded
    return isinstance(node, Box) or (nnx is not None and isinstance(node, nnx.Variable))


def is_placeholder(params: Any) -> bool:
    """Whether `optax.tree_map_params` is asking `init` which fields are shaped like parameters."""
    return type(params).__name__ == "_ParamsPlaceholder"
