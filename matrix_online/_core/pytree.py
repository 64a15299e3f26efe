"""Frozen dataclasses that are pytrees, and whose checks run at construction only."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

STATIC = {"static": True}  # field metadata: a size or flag, so a new value compiles anew

Method = TypeVar("Method", bound=Callable[..., Any])


class Pytree:
    """Registers each subclass. JAX unflattens with placeholders, so that skips the constructor."""

    def __init_subclass__(cls: Any) -> None:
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


def stable_method(function: Method) -> Method:
    """A method that is the same object each time it is read from one instance.

    JAX's caches hold functions weakly. A plain bound method dies at once, so each
    `lax.scan(learner.step, ...)` would compile anew.
    """

    class Descriptor:
        def __get__(self, instance: Any, owner: type) -> Any:
            if instance is None:
                return function
            return vars(instance).setdefault(
                function.__name__, types.MethodType(function, instance)
            )

    return cast(Method, Descriptor())


@functools.cache
def _field_names(cls: Any) -> tuple[list[str], list[str]]:
    fields = dataclasses.fields(cls)
    statics = [field.name for field in fields if field.metadata == STATIC]
    return [field.name for field in fields if field.name not in statics], statics
