"""The one table behind `"auto"`, and other choices that rest on measurements.

`python -m benchmarks choices kernels` repeats the measurements, and `make accelerator` prints the
sizes for a GPU. A platform that is not in `TABLE` gets `eigh` and the scan.
"""

from typing import Literal, NamedTuple, get_args

import jax
import numpy as np

Method = Literal["auto", "eigh", "matmul", "native"]  # for Gibbs states
METHODS = get_args(Method)
Decomposition = Literal["auto", "eigh", "native"]  # for the learners that need eigenvectors
DECOMPOSITIONS = get_args(Decomposition)

_DTYPES = ("float32", "float64", "complex64", "complex128")


class Crossovers(NamedTuple):
    """For each dtype, the largest dimension at which a choice beats its plain alternative."""

    matmul: dict[str, int]  # on a CPU: products over a decomposition, for a Gibbs state
    eigh: dict[str, int]  # on a GPU the reverse, as a small round is all launches
    sweeps: dict[str, int]  # solver="parallel" over "scan", for Squint and iProd
    one_pass: dict[str, int]  # the same, for the learners that need one pass


TABLE = {
    "cpu": Crossovers(
        matmul={"float32": 1024, "float64": 512, "complex64": 256, "complex128": 32},
        eigh={},
        sweeps={},
        one_pass={"float32": 16, "float64": 16, "complex64": 16, "complex128": 16},
    ),
    # From an H100, with a case or two in other dtypes than float32.
    "cuda": Crossovers(
        matmul={},
        eigh=dict.fromkeys(_DTYPES, 16),
        sweeps=dict.fromkeys(_DTYPES, 256),
        one_pass=dict.fromkeys(_DTYPES, 256),
    ),
}


def products_win(platform: str, dim: int, dtype: np.dtype) -> bool:
    if platform == "cpu":
        return dim <= TABLE[platform].matmul[dtype.name]
    return dim > TABLE[platform].eigh[dtype.name]


BlockKind = Literal["one pass", "sweeps", "rotations"]

# A CPU gains from a block by starting fewer small tasks. That no longer pays once the matrices of a
# round have more rows than this in all, nor ever for rotations.
_MOST_BLOCK_ROWS_ON_CPU = 48


def blocks_win(platform: str, kind: BlockKind, matrices: int, dim: int, dtype: str) -> bool:
    """Whether "auto" solves rounds in blocks of this kind, with so many matrices for each round."""
    pays_on_cpu = kind != "rotations" and matrices * dim <= _MOST_BLOCK_ROWS_ON_CPU
    if platform not in TABLE or (platform == "cpu" and not pays_on_cpu):
        return False
    row = TABLE[platform]
    return dim <= (row.sweeps if kind == "sweeps" else row.one_pass).get(dtype, 0)


NativeJob = Literal[
    "second_order",
    "hedge",
    "gibbs",
    "decompose",
    "lanes",  # of AdaHedge, and of the rotations
    "tracking_lanes",
    "hedge_lanes",
    "parallel_lanes",  # any of those three, against the blocks in JAX
]

# On a CPU: the largest dimension at which the C++ kernel beats the next best way to do a job, for
# each of `_DTYPES`. The lanes must be 1.3 times as fast as whole rounds, in the geometric mean over
# a learnt stream, pure noise and a cold start.
_LARGEST_NATIVE: dict[str, dict[NativeJob, tuple[int, ...]]] = {
    "avx512": {
        "second_order": (512, 512, 512, 512),
        "hedge": (2048, 512, 512, 512),
        "decompose": (256, 128, 128, 64),
        "gibbs": (512, 256, 256, 256),
        "lanes": (96, 128, 128, 64),
        "tracking_lanes": (24, 64, 32, 64),
        "hedge_lanes": (128, 64, 64, 64),
        "parallel_lanes": (256, 128, 128, 64),
    },
    "avx2": {
        "second_order": (512, 512, 512, 512),
        "hedge": (1024, 512, 512, 256),
        "decompose": (128, 64, 64, 32),
        "gibbs": (512, 256, 256, 256),
        "lanes": (96, 128, 128, 64),
        "tracking_lanes": (16, 64, 32, 64),
        "hedge_lanes": (128, 64, 64, 64),
        "parallel_lanes": (256, 128, 128, 64),
    },
    "baseline": {
        "second_order": (128, 64, 64, 32),
        "hedge": (256, 128, 128, 64),
        "decompose": (32, 32, 32, 16),
        "gibbs": (64, 32, 32, 16),
        "lanes": (128, 64, 64, 64),
        "tracking_lanes": (8, 64, 64, 32),
        "hedge_lanes": (128, 64, 64, 32),
        "parallel_lanes": (128, 64, 64, 64),
    },
}


def largest_native_dim(job: NativeJob, dtype: str, instruction_set: str) -> int:
    """The largest dimension at which "auto" gives a job to the kernel; 0 if there is no kernel."""
    if instruction_set not in _LARGEST_NATIVE:
        return 0
    return _LARGEST_NATIVE[instruction_set][job][_DTYPES.index(dtype)]


# Fewer rounds than this leave most lanes empty, so "auto" takes them one by one.
LANES_FROM_ROUNDS = 64


def lanes_chunk(bytes_per_round: int, rounds: int) -> int:
    """How many rounds to give the lanes in one call. A short run gets less padding.

    The lanes solve one more sum than there are rounds, so this is a little under a power of two.
    """
    most = 1024 if rounds < 1024 else 16384
    return min(max(1 << (2**23 // bytes_per_round).bit_length() >> 1, 256), most) - 16


def default_platform() -> str:
    """The platform that new arrays go to, by its name in `TABLE`."""
    device = jax.default_device.value or jax.default_backend()
    platform = str(getattr(device, "platform", device))
    return "cuda" if platform == "gpu" else platform


# Blocks were seen to win for 64 streams of a `vmap`. Far more fill an accelerator without them.
PARALLEL_BELOW_STREAMS = 128

# A shorter sequence would be mostly padding in a block, so "auto" gives it to the scan.
PARALLEL_FROM_ROUNDS = 1024
PARALLEL_FROM_SHARE_ON_A_GPU = 1 / 4  # of a block

# cuSOLVER decomposes two matrices up to this size sooner than one, for which it waits for the host.
PAIRED_EIGH_UP_TO = 128

# Up to this size, spare squarings cost a GPU less than waiting to learn how many are due.
FIXED_SQUARINGS_UP_TO = 256

# Products written as multiply-adds, which XLA fuses with their neighbours.
UNROLLED_PRODUCT_UP_TO = 8
UNROLLED_EXPONENTIAL_UP_TO = 16

# On CPU, JAX exponentiates a stack of matrices this small in one batch, and larger ones in turn.
BATCHED_EXPONENTIAL_UP_TO = 8

CompilerOptions = tuple[tuple[str, int], ...]


def options_for_a_search(entries: int) -> CompilerOptions:
    """For a search on a CPU whose data has so few entries that compiling takes most of the time."""
    if entries > 8192 or default_platform() != "cpu":
        return ()
    older_emitters = (("xla_cpu_use_fusion_emitters", False),)  # which later versions lack
    return ("xla_backend_optimization_level", 0), *older_emitters * (jax.__version_info__ < (0, 11))
