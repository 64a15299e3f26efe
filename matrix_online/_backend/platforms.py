"""Functions that run differently on a CPU, chosen when a program is compiled.

`lax.platform_dependent` is not enough for these. It cannot tell an export, which must not name our
kernel, from a compilation. It traces every branch, which costs as much as compiling the kernel's
call. And a custom call or a loop over a `vmap` axis needs a `shard_map` if that axis is sharded.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import PartitionSpec

from matrix_online._backend import tuning
from matrix_online._backend.pytree import Tree

Flat = Callable[..., Sequence[Any]]  # arrays in, a list of arrays out
Axes = tuple[int | None, ...]

# A batched LAPACK call of jaxlib 0.10 waits for XLA's thread pool from inside that pool. As many
# such calls at once as there are cores wait for each other forever.
_BATCHED_LAPACK_CAN_DEADLOCK = jax.lib.__version__.startswith("0.10.")


def on_cpu(native: Callable[..., Tree], plain: Callable[..., Tree]) -> Callable[..., Tree]:
    """`native` on a CPU, and the equal function `plain` elsewhere and in an export.

    Neither may close over a traced value. The result has no derivative: see `differentiated_as`.
    """
    return functools.partial(_apply, native, plain, True)


def looping_vmap(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, with a `vmap` that takes one item after another on a CPU.

    It may not close over a traced value, and has no derivative: call it inside a `custom_jvp`.
    """
    return functools.partial(_apply, function, function, False)


def one_at_a_time(lapack_call: Callable[..., Tree]) -> Callable[..., Tree]:
    """For a decomposition of one matrix: `looping_vmap` where a batch could deadlock."""
    return looping_vmap(lapack_call) if _BATCHED_LAPACK_CAN_DEADLOCK else lapack_call


class _Ways(NamedTuple):
    cpu: Flat
    plain: Flat
    native: bool  # whether `cpu` calls the kernel; if not, `vmap` makes it a loop


def _apply(cpu: Callable[..., Tree], plain: Callable[..., Tree], native: bool, *args: Any) -> Tree:
    leaves, structure = jax.tree.flatten(args)
    found: list[Any] = []  # the structure of the results, known once a way has been traced

    def flat(function: Callable[..., Tree]) -> Flat:
        def of_leaves(*leaves: Any) -> list[Any]:
            results, result_structure = jax.tree.flatten(
                function(*jax.tree.unflatten(structure, leaves))
            )
            found[:] = [result_structure]
            return results

        return of_leaves

    results = _bind(_Ways(flat(cpu), flat(plain), native), leaves)
    return jax.tree.unflatten(found[0], results)


def _bind(ways: _Ways, leaves: Sequence[Any]) -> Sequence[Any]:
    # One way is traced now, for the types of the results: the one that is quicker to trace.
    jaxpr = jax.make_jaxpr(ways.cpu if ways.native else ways.plain)(*leaves)
    return _switch.bind(*leaves, ways=ways, jaxpr=jaxpr)


def _run_eagerly(*leaves: Any, ways: _Ways, jaxpr: Any) -> Sequence[Any]:
    return (ways.cpu if tuning.default_platform() == "cpu" else ways.plain)(*leaves)


def _lower(cpu: bool, context: Any, *leaves: Any, ways: _Ways, jaxpr: Any) -> Any:
    exporting = context.module_context.lowering_parameters.for_export
    way = ways.cpu if cpu and not (ways.native and exporting) else ways.plain
    return mlir.lower_fun(way, multiple_results=True)(context, *leaves)


def _batch(leaves: Sequence[Any], dims: Axes, *, ways: _Ways, jaxpr: Any) -> tuple[Any, Any]:
    axes = tuple(None if dim is None else 0 for dim in dims)
    leaves = [
        x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(leaves, dims, strict=True)
    ]
    cpu = on_each_device((jax.vmap if ways.native else _loop)(ways.cpu, axes), axes)
    plain = on_each_device(jax.vmap(ways.plain, axes), axes)
    results = _bind(_Ways(cpu, plain, ways.native), leaves)
    return results, [0] * len(results)


def _loop(function: Flat, axes: Axes) -> Flat:
    """`vmap`, one item at a time."""

    def looped(*leaves: Any) -> Sequence[Any]:
        def one(item: list[Any]) -> Sequence[Any]:
            return function(
                *(x if own is None else own for x, own in zip(leaves, item, strict=True))
            )

        return lax.map(
            one, [x if axis == 0 else None for x, axis in zip(leaves, axes, strict=True)]
        )

    return looped


def on_each_device(mapped: Flat, axes: Axes) -> Flat:
    """If the mapped axis is explicitly sharded, each device runs `mapped` on its own part."""

    def run(*leaves: Any) -> Sequence[Any]:
        shardings = (
            jax.typeof(x).sharding for x, axis in zip(leaves, axes, strict=True) if axis == 0
        )
        sharding = next((s for s in shardings if s.spec[0] is not None), None)
        if sharding is None:
            return mapped(*leaves)
        names, split = sharding.spec[0], PartitionSpec(sharding.spec[0])
        return jax.shard_map(
            mapped,
            mesh=sharding.mesh,
            in_specs=tuple(split if axis == 0 else PartitionSpec() for axis in axes),
            out_specs=split,
            axis_names=set(names) if isinstance(names, tuple) else {names},
            check_vma=False,
        )(*leaves)

    return run


_switch = Primitive("on_cpu")
_switch.multiple_results = True
_switch.def_impl(_run_eagerly)
_switch.def_abstract_eval(lambda *leaves, ways, jaxpr: jaxpr.out_avals)
mlir.register_lowering(_switch, functools.partial(_lower, False))
mlir.register_lowering(_switch, functools.partial(_lower, True), platform="cpu")
batching.primitive_batchers[_switch] = _batch
