"""A run with its arguments read, and how it is played: by which path, and in what chunks."""

import dataclasses
import math
from typing import Literal, NamedTuple

import jax
import numpy as np

from matrix_online._backend import kernel, tuning
from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.pytree import STATIC, Pytree
from matrix_online._core.learner import Learner, fast_paths
from matrix_online._core.state import Kernel, Loss, State
from matrix_online._inputs.functions import closed_over_by, found_in
from matrix_online._runner.results import Recorder
from matrix_online._runner.sources import Given, Source
from matrix_online._runner.stream import length_of

Solver = Literal["auto", "scan", "parallel"]
Path = Literal["lanes", "kernel", "blocks", "scan"]

# Bytes for one stack of matrices. A block holds about ten such stacks at a time.
_CPU_BUDGET = 2**22
_ACCELERATOR_BUDGET = 2**26
_KERNEL_BUDGET = 2**20  # the kernel is so fast that padding a larger chunk would show
_RECORDS_BUDGET = 2**22
_FEWEST_KERNEL_ROUNDS = 16  # enough to outweigh moving the state in and out
_MOST_LANES_BYTES = 2**28  # the lanes need long chunks of dense matrices, for all streams at once
_MOST_ROUNDS = 4096
_MOST_BLOCK_ROUNDS_ON_CPU = 1024
_MOST_MATRICES_IN_A_CALL = 2**17  # cuSOLVER counts the workspace of a batch in an int32
_CTRL_C_WORK = 2**30  # a state's bytes times d, summed over the rounds of about a quarter second


@dataclasses.dataclass(frozen=True, eq=False)
class Job(Pytree):
    """One call of `run` or `simulate`."""

    learner: Learner
    source: Source = dataclasses.field(default_factory=Given)
    recorder: Recorder | None = None
    solver: Solver = dataclasses.field(default="auto", metadata=STATIC)
    skip_invalid: bool = dataclasses.field(default=False, metadata=STATIC)
    traced: bool = dataclasses.field(default=False, metadata=STATIC)  # whether JAX transforms it
    platform: str = dataclasses.field(
        default_factory=lambda: tuning.default_platform(), metadata=STATIC
    )

    def records_in(self, rounds: int) -> int:
        return rounds // self.recorder.every if self.recorder else 0

    def history_bytes(self, state: State, rounds: int) -> int:
        per_round = real_dtype(state.play.dtype).itemsize + 1  # the loss, and whether it was valid
        return rounds * per_round + self.records_in(rounds) * self.record_bytes

    @property
    def record_bytes(self) -> int:
        return _bytes_of(self.recorder and self.recorder.record.result)


class Plan(NamedTuple):
    path: Path
    chunk: int  # the most rounds that are in memory at once
    least: int  # the fewest rounds that the host may cut a slow chunk down to


def choose(job: Job, state: State, items: Loss, streams: int = 1) -> Plan:
    """The fastest way that the tuning table knows, for so many streams of a `vmap`.

    It reads only shapes and dtypes, and compiles nothing.
    """
    rounds, dtype = length_of(items), state.play.dtype
    round_bytes = streams * max(state.play.size, entries_of(items)) * dtype.itemsize
    path = _path(job, dtype, rounds, round_bytes, streams)
    if path == "blocks" and (whole := fast_paths(job.learner).whole_block):
        chunk = at_once = whole.rounds(job.learner, items)
    else:
        chunk = at_once = _chunk(job, path, rounds, round_bytes, streams)
    if job.recorder:
        # A chunk is some whole intervals between records, or an equal share of one.
        at_once = equal_share(job.recorder.every, chunk)
        records = min(chunk // job.recorder.every, _RECORDS_BUDGET // max(job.record_bytes, 1))
        chunk = max(records, 1) * at_once
    if path in ("lanes", "blocks"):  # these round differently if they are cut elsewhere
        return Plan(path, chunk, at_once)
    quick = _CTRL_C_WORK // (_bytes_of(state) * min(state.play.shape))
    return Plan(path, chunk, 1 if found_in(job) else max(min(quick, chunk), 1))


def entries_of(items: Loss) -> int:
    """In one round."""
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(items))


def equal_share(rounds: int, most: int) -> int:
    """The size of the fewest equal chunks that hold the rounds."""
    return math.ceil(rounds / math.ceil(rounds / most))


def _path(job: Job, dtype: np.dtype, rounds: int, size: int, streams: int) -> Path:
    learner, solver, offered = job.learner, job.solver, fast_paths(job.learner)

    def is_native(offer: Kernel | None, name: tuning.NativeJob | None = None) -> bool:
        if offer is None or job.platform != "cpu":
            return False
        return kernel.chosen(offer.method, name or offer.job, learner.dim, dtype)

    if not isinstance(job.source, Given):
        return _scan_because("loss_fn needs each play in turn", solver)
    if closed_over_by(learner):
        return _scan_because("a function of the learner closes over a traced value", solver)
    if offered.whole_block:
        return "scan" if solver == "scan" else "blocks"
    unbroken = min(rounds, job.recorder.every) if job.recorder else rounds
    many = solver == "auto" and unbroken >= tuning.LANES_FROM_ROUNDS
    if solver == "parallel" and is_native(offered.lanes, "parallel_lanes"):
        return "lanes"
    fits = min(tuning.lanes_chunk(size, rounds), rounds) * size <= _MOST_LANES_BYTES
    lanes = offered.lanes if fits else None
    if many and lanes and is_native(lanes) and is_native(lanes._replace(method="auto")):
        return "lanes"
    if solver != "parallel" and is_native(offered.kernel):
        return "kernel"
    if offered.block is None:
        return _scan_because(f"{type(learner).__name__} {offered.why_no_block}", solver)
    kind, matrices = offered.block.kind, offered.block.matrices
    share = tuning.PARALLEL_FROM_SHARE_ON_A_GPU * _chunk(job, "blocks", rounds, size, streams)
    pays = (
        rounds >= (tuning.PARALLEL_FROM_ROUNDS if job.platform == "cpu" else share)
        and streams < tuning.PARALLEL_BELOW_STREAMS
        and tuning.blocks_win(job.platform, kind, matrices, learner.dim, dtype.name)
    )
    return "blocks" if (many and pays) or solver == "parallel" else "scan"


def _scan_because(reason: str, solver: Solver) -> Path:
    if solver == "parallel":
        raise ValueError(f'solver="parallel" cannot be used: {reason}. Use solver="scan".')
    return "scan"


def _chunk(job: Job, path: Path, rounds: int, size: int, streams: int) -> int:
    """`size` is the bytes of one round of all streams."""
    on_cpu, most = job.platform == "cpu", _MOST_ROUNDS
    if job.traced and not isinstance(job.source, Given):  # nothing is held for more than a round
        return rounds
    if path == "lanes":
        return tuning.lanes_chunk(size, rounds)
    if path == "kernel":
        most = min(most, max(_KERNEL_BUDGET // size, _FEWEST_KERNEL_ROUNDS))
    if path == "blocks" and (block := fast_paths(job.learner).block):
        size *= block.matrices
        fitting = _MOST_MATRICES_IN_A_CALL // (streams * block.matrices)
        most = min(_MOST_BLOCK_ROUNDS_ON_CPU if on_cpu else most, fitting)
    return max(1, min((_CPU_BUDGET if on_cpu else _ACCELERATOR_BUDGET) // size, most))


def _bytes_of(arrays: object) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(arrays))
