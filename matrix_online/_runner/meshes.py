"""Traced runs on arrays that are sharded over the explicit axes of a mesh.

When `vmap` maps over such an axis, JAX refuses many operations: a loop whose length differs between
streams, or an index that does. So each device plays its own streams, inside a `shard_map`.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import Partial

from matrix_online._backend.platforms import on_each_device
from matrix_online._backend.transforms import closes_over_tracer, differentiated_as


def call_on_mesh(run: Partial, *args: Any) -> Any:
    """`run(*args)`, on the mesh that the caller has set, or else on that of the arrays."""
    leaves, structure = jax.tree.flatten((run, args))
    mesh = jax.sharding.get_abstract_mesh()
    for leaf in leaves:
        if mesh.empty and isinstance(leaf, jax.Array):
            mesh = jax.typeof(leaf).sharding.mesh
    if not mesh.explicit_axes:
        return run(*args)

    def of_leaves(*leaves: Any) -> Any:
        run, args = jax.tree.unflatten(structure, leaves)
        return run(*args)

    # Unless the caller has set the mesh, a loop would start from arrays that are on none.
    with jax.sharding.use_abstract_mesh(mesh):
        if closes_over_tracer(of_leaves, *leaves):  # a rule for `vmap` would not see it
            return run(*args)
        return differentiated_as(_vmapped_on_each_device(of_leaves), of_leaves)(*leaves)


def _vmapped_on_each_device(function: Callable[..., Any]) -> Callable[..., Any]:
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], *leaves: Any) -> tuple[Any, Any]:
        axes = tuple(0 if is_batched else None for is_batched in batched)
        mapped = on_each_device(jax.vmap(function, axes), axes)
        results = _vmapped_on_each_device(mapped)(*leaves)  # an outer `vmap` may be sharded too
        return results, jax.tree.map(lambda _: True, results)

    return wrapped
