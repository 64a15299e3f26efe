"""The tests' own tools still work when compiled programs come from the cache on disk."""

import jax
import numpy as np

from tests.support import checking


def test_a_program_that_is_read_from_the_cache_counts_as_compiled():
    for _ in range(2):  # the second function is new to JAX, and its program is on disk
        with checking.compilations() as compiled:
            jax.jit(lambda x: 3 * x)(np.float32(1))
        assert len(compiled) == 1
