"""Frozen dataclasses that are pytrees, and whose checks run at construction only."""

import dataclasses
import functools
from typing import Any

import jax

STATIC = {"static": True}  # field metadata: a size or flag, so a new value compiles anew


class Pytree:
    """Registers each subclass. JAX unflattens with placeholders, so that skips the constructor."""

    def __init_subclass__(cls) -> None:
        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            leaves, statics = _field_names(cls)
            children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
            return children, tuple(getattr(node, name) for name in statics)

        def unflatten(static_values: tuple[Any, ...], children: Any) -> Any:
            leaves, statics = _field_names(cls)
            node = object.__new__(cls)
            vars(node).update(zip(leaves + statics, (*children, *static_values), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, **checked: Any) -> None:
        """For `__post_init__`: replaces arguments by their checked form."""
        vars(self).update(checked)


@functools.cache
def _field_names(cls: Any) -> tuple[list[str], list[str]]:
    fields = dataclasses.fields(cls)
    statics = [field.name for field in fields if field.metadata == STATIC]
    return [field.name for field in fields if field.name not in statics], statics
