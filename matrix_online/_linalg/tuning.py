"""Choices that rest on measurements: `python -m benchmarks choices kernels` repeats them.

A platform that is not in `MEASURED` gets `eigh` and the scan from `"auto"`.
"""

from typing import NamedTuple


class Crossovers(NamedTuple):
    """The largest dimension at which each choice beats its plain alternative."""

    matmul: dict[str, int]  # method="matmul" over "eigh", by dtype
    parallel_sweeps: int  # solver="parallel" over "scan", for Squint and iProd
    parallel_pass: int  # the same, for the learners that need one pass


MEASURED = {
    "cpu": Crossovers(
        matmul={"float32": 1024, "float64": 512, "complex64": 256, "complex128": 32},
        parallel_sweeps=0,
        parallel_pass=16,
    ),
}

# A shorter sequence would be mostly padding in a block, so "auto" gives it to the scan.
PARALLEL_FROM_ROUNDS = 1024

# Products written as multiply-adds, which XLA fuses with their neighbours.
UNROLLED_PRODUCT_UP_TO = 8
UNROLLED_EXPONENTIAL_UP_TO = 16
SUMMED_PRODUCT_UP_TO = 1024  # multiplications in the whole batch

# On CPU, a batch of matrices this small goes on the last axis, this many at a time.
BATCH_LAST_UP_TO = 8
BATCH_LAST_TILE = 128
LANES = 16  # padding to whole vector registers is faster than a scalar tail

# On CPU, the range check of a larger loss stops as soon as it can.
EARLY_RANGE_CHECK_ABOVE = 16
