"""How a run is played: by which path, and in chunks of how many rounds."""

import math
from typing import Literal, NamedTuple

import numpy as np

from matrix_online._backend import kernel, tuning
from matrix_online._core.learner import Learner
from matrix_online._core.state import Kernel

Solver = Literal["auto", "scan", "parallel"]
Path = Literal["lanes", "kernel", "blocks", "scan"]

# Bytes for one stack of matrices. A block holds about ten such stacks at a time.
_CPU_BUDGET = 2**22
_ACCELERATOR_BUDGET = 2**26
_KERNEL_BUDGET = 2**20  # the kernel is so fast that padding a larger chunk would show
_RECORDS_BUDGET = 2**22
_FEWEST_KERNEL_ROUNDS = 16  # enough to outweigh moving the state in and out
_MOST_ROUNDS = 4096
_MOST_BLOCK_ROUNDS_ON_CPU = 1024
_MOST_MATRICES_IN_A_CALL = 2**17  # cuSOLVER counts the workspace of a batch in an int32


class Machine(NamedTuple):
    platform: str
    instruction_set: str  # of the kernel, or "none"

    @classmethod
    def current(cls) -> "Machine":
        return cls(tuning.default_platform(), kernel.instruction_set())


class Workload(NamedTuple):
    """What `choose` needs to know about a run, apart from the learner."""

    dtype: np.dtype
    rounds: int
    round_bytes: int  # of a play, or of a round's input if that is larger
    solver: Solver = "auto"
    given: bool = True  # whether the losses are known before the plays
    record_every: int | None = None
    record_bytes: int = 0
    calls_user: bool = False  # whether it calls a function of the user's, which may take any time
    holds_tracer: bool = False  # whether a function of the learner closes over a traced value
    traced: bool = False  # whether JAX is transforming the call
    streams: int = 1  # how many runs a `vmap` makes at once


class Plan(NamedTuple):
    path: Path
    chunk: int  # the most rounds that are in memory at once
    least: int  # the fewest rounds that the host may cut a slow chunk down to
    on_cpu: bool
    traced: bool


def choose(learner: Learner, work: Workload, machine: Machine) -> Plan:
    """The fastest way that the tuning table knows. It compiles nothing."""
    on_cpu = machine.platform == "cpu"
    path = _path(learner, work, machine)
    chunk = at_once = _chunk(learner, work, path, on_cpu)
    if every := work.record_every:
        # A chunk is some whole intervals between records, or an equal share of one.
        at_once = equal_share(every, chunk)
        records = min(chunk // every, _RECORDS_BUDGET // max(work.record_bytes, 1))
        chunk = max(records, 1) * at_once
    # Rounds that are solved at once round differently if they are cut elsewhere.
    least = at_once if path in ("lanes", "blocks") else 1 if work.calls_user else chunk
    return Plan(path, chunk, least, on_cpu, work.traced)


def equal_share(rounds: int, most: int) -> int:
    """The size of the fewest equal chunks that hold the rounds."""
    return math.ceil(rounds / math.ceil(rounds / most))


def _path(learner: Learner, work: Workload, machine: Machine) -> Path:
    offered = learner._fast_paths()

    def is_native(offer: Kernel | None, job: tuning.NativeJob | None = None) -> bool:
        if offer is None or machine.platform != "cpu":
            return False
        return offer.method == "native" or (offer.method == "auto" and wins(job or offer.job))

    def wins(job: tuning.NativeJob) -> bool:
        return learner.dim <= tuning.largest_native_dim(
            job, work.dtype.name, machine.instruction_set
        )

    if not work.given:
        return _scan_because("loss_fn needs each play in turn", work.solver)
    if work.holds_tracer:
        return _scan_because("a function of the learner closes over a traced value", work.solver)
    unbroken = min(work.rounds, work.record_every or work.rounds)
    many = work.solver == "auto" and unbroken >= tuning.LANES_FROM_ROUNDS
    if work.solver == "parallel" and is_native(offered.lanes, "parallel_lanes"):
        return "lanes"
    if many and offered.lanes and is_native(offered.lanes) and wins(offered.lanes.job):
        return "lanes"
    if work.solver != "parallel" and is_native(offered.kernel):
        return "kernel"
    if offered.block is None:
        return _scan_because(f"{type(learner).__name__} {offered.why_no_block}", work.solver)
    kind, matrices = offered.block.kind, offered.block.matrices
    pays = (
        work.rounds >= tuning.PARALLEL_FROM_ROUNDS
        and work.streams < tuning.PARALLEL_BELOW_STREAMS
        and machine.platform in tuning.block_platforms(kind, matrices, learner.dim, work.dtype.name)
    )
    return "blocks" if (many and pays) or work.solver == "parallel" else "scan"


def _scan_because(reason: str, solver: Solver) -> Path:
    if solver == "parallel":
        raise ValueError(f'solver="parallel" cannot be used: {reason}. Use solver="scan".')
    return "scan"


def _chunk(learner: Learner, work: Workload, path: Path, on_cpu: bool) -> int:
    size, most = work.streams * work.round_bytes, _MOST_ROUNDS
    if work.traced and not work.given:  # nothing is held for more than one round
        return work.rounds
    if path == "lanes":
        return tuning.lanes_chunk(size, work.rounds)
    if path == "kernel":
        most = min(most, max(_KERNEL_BUDGET // size, _FEWEST_KERNEL_ROUNDS))
    if path == "blocks" and (block := learner._fast_paths().block):
        size *= block.matrices
        fitting = _MOST_MATRICES_IN_A_CALL // (work.streams * block.matrices)
        most = min(_MOST_BLOCK_ROUNDS_ON_CPU if on_cpu else most, fitting)
    return max(1, min((_CPU_BUDGET if on_cpu else _ACCELERATOR_BUDGET) // size, most))
