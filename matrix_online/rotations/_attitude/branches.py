"""Keeps a step of many tiny operations on one thread, and its state in a few vectors.

On a CPU, XLA spreads a loop's operations over threads, which costs more than these take. It runs a
branch on one thread if that has no array over 512 bytes, or at most eight operations. So each part
of a step goes in such a branch, which is always taken.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online.rotations._attitude.state import AttitudeState

_SMALL = 128  # entries

Carried = TypeVar("Carried", bound=NamedTuple)  # the state of a step: one array in each field
Stage = Callable[..., tuple[Carried, Any]]  # from a state and more, to the next one and an output
Group = tuple[tuple[str, tuple[int, ...]], ...]  # the name and shape of each field in a vector


class Branches(NamedTuple):
    """Packing and deep branches suit one stream. Under `vmap` or `grad` they cost too much."""

    are_packed: bool

    def small(self, stage: Stage, state: AttitudeState, *args: Any) -> tuple[AttitudeState, Any]:
        """`stage(state, *args)`, which has only small arrays."""
        return self.if_due(state.rows >= 0, stage, state, *args)

    def few(self, stage: Stage, state: AttitudeState, *args: Any) -> tuple[AttitudeState, Any]:
        """`stage(state, *args)`, which has few operations or branches."""
        return self.small(stage, state, *args) if self.are_packed else stage(state, *args)

    def if_due(
        self, is_due: Array, stage: Stage[Carried], state: Carried, *args: Any
    ) -> tuple[Carried, Any]:
        """`stage(state, *args)`, or else the state as it is, and zeros."""
        groups = groups_of(state, _SMALL if self.are_packed else 0)

        @jax.jit  # so that it is traced once
        def take(vectors: list[Array], *args: Any) -> tuple[dict[int, Array], Any]:
            old = with_vectors(state, groups, vectors)
            new, output = stage(old, *args)
            is_new = [any(getattr(new, x) is not getattr(old, x) for x, _ in xs) for xs in groups]
            return {i: x for i, x in enumerate(vectors_of(new, groups)) if is_new[i]}, output

        def skip(vectors: list[Array], *args: Any) -> tuple[dict[int, Array], Any]:
            changed, output = jax.eval_shape(take, vectors, *args)
            return {i: vectors[i] for i in changed}, jax.tree.map(jnp.zeros_like, output)

        changed, output = lax.cond(is_due, take, skip, vectors_of(state, groups), *args)
        return with_vectors(state, [groups[i] for i in changed], changed.values()), output


def groups_of(state: NamedTuple, most: int = _SMALL) -> list[Group]:
    """Runs of fields of one dtype that together are still small. A copy of each would cost more."""
    groups: list[Group] = []
    size, dtype = most, None
    for name, x in state._asdict().items():
        if size + x.size > most or x.dtype != dtype:
            groups.append(())
            size, dtype = 0, x.dtype
        groups[-1] += ((name, x.shape),)
        size += x.size
    return groups


def vectors_of(state: NamedTuple, groups: list[Group]) -> list[Array]:
    """A field that is alone in its group stays as it is."""
    fields = ([getattr(state, name) for name, _ in group] for group in groups)
    return [_joined(*some) if len(some) > 1 else some[0] for some in fields]


def with_vectors(state: Carried, groups: list[Group], vectors: Iterable[Array]) -> Carried:
    fields: dict[str, Array] = {}
    for group, vector in zip(groups, vectors, strict=True):
        fields |= _split(group, vector) if len(group) > 1 else {group[0][0]: vector}
    return state._replace(**fields)


@functools.partial(jax.jit, inline=True)
def _joined(*fields: Array) -> Array:
    return lax.concatenate([x.ravel() for x in fields], 0)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _split(group: Group, vector: Array) -> dict[str, Array]:
    fields, end = {}, 0
    for name, shape in group:
        start, end = end, end + math.prod(shape)
        fields[name] = lax.slice_in_dim(vector, start, end).reshape(shape)
    return fields
