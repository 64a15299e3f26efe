"""Functions of one matrix, applied to a stack `(..., d, d)` that may be split over devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from matrix_online._inputs.arrays import as_floats


def as_float_stack(stack: Any) -> Any:
    """`as_floats`, but a sharded stack stays split."""
    is_ready = isinstance(stack, jax.Array) and jnp.issubdtype(stack.dtype, jnp.inexact)
    return stack if is_ready else as_floats(stack)


def for_each_matrix(function: Callable[..., Any], stack: Array) -> Callable[..., Any]:
    """`function`, mapped over the leading axes of `stack`, which all its arguments share."""
    for _ in stack.shape[:-2]:
        function = jax.vmap(function)
    return function


def for_each_shard(function: Callable[..., Any], *stacks: Array) -> Callable[..., Any]:
    """If one of `stacks` is explicitly sharded, `function` on each device's own whole matrices.

    `function(shared, *args)` is given all of `shared`. The other arguments and the results have
    the leading axes of the stacks.
    """
    layouts = [jax.typeof(stack).sharding for stack in stacks]
    layout = next((each for each in layouts if any(each.spec)), None)
    if layout is None:
        return function
    mesh, split = layout.mesh, PartitionSpec(*layout.spec[:-2])

    def sharded(shared: Any, *args: Any) -> Any:
        shared = jax.reshard(shared, NamedSharding(mesh, PartitionSpec()))
        args = jax.reshard(args, NamedSharding(mesh, split))
        return jax.shard_map(
            function,
            mesh=mesh,
            in_specs=(PartitionSpec(), *[split] * len(args)),
            out_specs=split,
            axis_names=set(mesh.explicit_axes),
            check_vma=False,
        )(shared, *args)

    return sharded


def sharded_like(array: Array, model: Array) -> Array:
    """The array, with the explicit sharding of `model`."""
    have, want = jax.typeof(array).sharding, jax.typeof(model).sharding
    if have.spec == want.spec:
        return array
    return jax.reshard(array, NamedSharding(have.mesh if want.mesh.empty else want.mesh, want.spec))
