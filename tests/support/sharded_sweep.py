"""A sweep split over a mesh. As a script, it is one of two processes: PORT INDEX."""

import functools
import re
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxlib import _jax

import matrix_online as mo
from tests.support import data

COLLECTIVES = re.compile("all-reduce|all-gather|all-to-all|collective-|reduce-scatter")


def check_sweep(one, *stacks):
    """Each device's share equals a plain vmap, and the program has no collective."""
    mesh = jax.make_mesh((jax.device_count(),), ("sweep",))
    split = PartitionSpec("sweep")
    sharded = jax.jit(jax.shard_map(jax.vmap(one), mesh=mesh, in_specs=split, out_specs=split))
    sharding = NamedSharding(mesh, split)
    inputs = jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), stacks
    )
    compiled = sharded.lower(*inputs).compile()
    assert not COLLECTIVES.search(compiled.as_text())
    expected, shards = (
        np.asarray(jax.jit(jax.vmap(one))(*stacks)),
        compiled(*inputs).addressable_shards,
    )
    assert len({shard.device for shard in shards}) == jax.local_device_count()
    for shard in shards:
        assert len(shard.data) == len(expected) // jax.device_count()
        np.testing.assert_allclose(shard.data, expected[shard.index], rtol=1e-5, atol=1e-5)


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
    print("agrees")
