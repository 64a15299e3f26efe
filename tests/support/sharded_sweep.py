"""A sweep or a long axis, split over a mesh. As a script, one of two processes: PORT INDEX."""

import functools
import re
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxlib import _jax

import matrix_online as mo
from tests.support import data
from tests.support.checking import compilations
from tests.support.zoo import part

COLLECTIVES = re.compile("all-reduce|all-gather|all-to-all|collective-|reduce-scatter")


def check_sweep(one, stack, alone=None):
    """Each device's share equals its items run alone, and the program has no collective."""
    mesh = jax.make_mesh((jax.device_count(),), ("sweep",))
    split = PartitionSpec("sweep")
    sharded = jax.jit(jax.shard_map(jax.vmap(one), mesh=mesh, in_specs=split, out_specs=split))
    sharding = NamedSharding(mesh, split)
    inputs = jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), stack
    )
    compiled = sharded.lower(inputs).compile()
    assert not COLLECTIVES.search(compiled.as_text())
    items = range(len(jax.tree.leaves(stack)[0]))
    expected = np.array([(alone or one)(part(stack, i)) for i in items])
    shards = compiled(inputs).addressable_shards
    assert len({shard.device for shard in shards}) == jax.local_device_count()
    for shard in shards:
        assert len(shard.data) == len(expected) // jax.device_count()
        np.testing.assert_allclose(shard.data, expected[shard.index], rtol=1e-5, atol=1e-5)


def check_long_axis(axis_type):
    """A block of the sketched learner takes one small all-reduce, and leaves its play split."""
    learner = mo.SketchedAdaHedge(80_000, size=8)
    X = np.float32(data.gaussian((70, 80_000, 1)) / np.arange(1, 80_001)[:, None] ** 0.6)
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (axis_type,))
    layout = NamedSharding(mesh, PartitionSpec(None, "rows"))
    split = jax.make_array_from_callback(X.shape, layout, X.__getitem__)

    def run(X, **options):
        return mo.run(learner, mo.LowRank(X, scale=-1), **options)

    compiled = jax.jit(run).lower(split).compile()
    found = re.findall(rf"= (.*) ({COLLECTIVES.pattern})[\w-]*\(", compiled.as_text())
    assert [name for _, name in found] == ["all-reduce"], found
    assert "0000" not in found[0][0]
    expected, history = run(X)
    with compilations() as programs:
        recorded = run(split, record=type(learner).bound, record_every=10)
    if axis_type == jax.sharding.AxisType.Explicit:  # the first chunk needs no program of its own
        assert sum(program["fun_name"] == "jit(_play)" for program in programs) == 1
    for state, paid in (compiled(split), run(split), recorded):
        np.testing.assert_allclose(paid.loss, history.loss, atol=1e-3)
        np.testing.assert_allclose(learner.bound(state), learner.bound(expected), 1e-3)
        for shard in state.play.addressable_shards:
            assert len(shard.data) == learner.dim // jax.device_count()
            wanted = np.asarray(expected.play)[shard.index]
            np.testing.assert_allclose(abs(shard.data[:, 0]), abs(wanted[:, 0]), atol=1e-4)


def regret_of(learner, losses, **options):
    return learner.regret(mo.run(learner, losses, **options)[0])


if __name__ == "__main__":
    address = f"127.0.0.1:{sys.argv[1]}"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    # Gloo would listen on the host's own address, and JAX has no option to say otherwise.
    gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    _jax.make_gloo_tcp_collectives = gloo
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(sys.argv[2]),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )
    assert (jax.device_count(), jax.local_device_count()) == (4, 2)
    streams = data.losses(160, 3).reshape(8, 20, 3, 3).astype(np.float32)
    check_sweep(lambda losses: regret_of(mo.Squint(3), losses), streams)
    check_long_axis(jax.sharding.AxisType.Explicit)
    print("agrees")
