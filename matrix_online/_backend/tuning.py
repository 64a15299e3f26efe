"""The one table behind `"auto"`, and other choices that rest on measurements.

`python -m benchmarks choices kernels` repeats the measurements, and `make accelerator` prints the
row for a GPU. A platform or dtype that is not in `TABLE` gets `eigh` and the scan.
"""

from typing import Literal, NamedTuple, get_args

import jax

Method = Literal["auto", "eigh", "matmul", "native"]  # for Gibbs states
METHODS = get_args(Method)
Decomposition = Literal["auto", "eigh", "native"]  # for the learners that need eigenvectors
DECOMPOSITIONS = get_args(Decomposition)


class Crossovers(NamedTuple):
    """For each dtype, the largest dimension at which a choice beats its plain alternative."""

    matmul: dict[str, int]  # method="matmul" over "eigh"
    sweeps: dict[str, int]  # solver="parallel" over "scan", for Squint and iProd
    one_pass: dict[str, int]  # the same, for the learners that need one pass
    matmul_from_stack: int = 1  # the fewest matrices in one call for which "matmul" is taken


TABLE = {
    "cpu": Crossovers(
        matmul={"float32": 1024, "float64": 512, "complex64": 256, "complex128": 32},
        sweeps={},
        one_pass={"float32": 16, "float64": 16, "complex64": 16, "complex128": 16},
    ),
    # ESTIMATED from the launches and waits of the compiled programs. No GPU has been measured.
    "cuda": Crossovers(
        matmul={"float32": 64},
        sweeps={"float32": 64},
        one_pass={"float32": 64},
        matmul_from_stack=256,
    ),
}


NativeJob = Literal["second_order", "adahedge", "gibbs", "decompose"]

# On CPU: for each dtype, the largest dimension at which the C++ kernel beats the best JAX method.
# Nothing above 512 was measured.
NATIVE: dict[NativeJob, dict[str, int]] = {
    "second_order": {"float32": 512, "float64": 512, "complex64": 512, "complex128": 512},
    "adahedge": {"float32": 256, "float64": 128, "complex64": 128, "complex128": 64},
    "decompose": {"float32": 256, "float64": 128, "complex64": 128, "complex128": 64},
    "gibbs": {"float32": 512, "float64": 256, "complex64": 256, "complex128": 256},
}


def default_platform() -> str:
    """The platform that new arrays go to, by its name in `TABLE`."""
    device = jax.default_device.value or jax.default_backend()
    platform = str(getattr(device, "platform", device))
    return "cuda" if platform == "gpu" else platform


# A `vmap` of so many streams fills an accelerator without blocks, so "auto" gives it to the scan.
PARALLEL_BELOW_STREAMS = 64

# A shorter sequence would be mostly padding in a block, so "auto" gives it to the scan.
PARALLEL_FROM_ROUNDS = 1024

# Products written as multiply-adds, which XLA fuses with their neighbours.
UNROLLED_PRODUCT_UP_TO = 8
UNROLLED_EXPONENTIAL_UP_TO = 16

# On CPU, JAX exponentiates a stack of matrices this small in one batch, and larger ones in turn.
BATCHED_EXPONENTIAL_UP_TO = 8

# On CPU, the range check of a larger loss stops as soon as it can.
EARLY_RANGE_CHECK_ABOVE = 16
