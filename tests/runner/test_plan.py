"""The table of cases for `choose`. Nothing is compiled."""

import dataclasses

import numpy as np
import pytest

import matrix_online as mo
from matrix_online._core.state import FastPaths, Kernel
from matrix_online._runner.plan import Machine, Workload, choose

AVX512, BASELINE = Machine("cpu", "avx512"), Machine("cpu", "baseline")
NO_KERNEL, GPU, TPU = Machine("cpu", "none"), Machine("cuda", "avx512"), Machine("tpu", "none")
PRIOR = np.diag([0.1, 0.2, 0.3, 0.4])


@dataclasses.dataclass(frozen=True, eq=False)
class OnlyLanes(mo.Hedge):
    def _fast_paths(self):
        return FastPaths(lanes=Kernel(None, "lanes", self.method))


def plan(learner, machine=AVX512, rounds=10**6, **work):
    work = Workload(np.dtype("float32"), rounds, 4 * learner.dim**2, **work)
    return choose(learner, work, machine)


@pytest.mark.parametrize(
    ("learner", "machine", "work", "path"),
    [
        (mo.Squint(4), AVX512, {}, "kernel"),
        (mo.Squint(4), AVX512, {"solver": "scan", "record_every": 1}, "kernel"),
        (mo.Squint(4), AVX512, {"solver": "parallel"}, "blocks"),
        (mo.Squint(4), AVX512, {"given": False}, "scan"),
        (mo.Squint(4, method="eigh"), AVX512, {}, "scan"),
        (mo.Squint(4), NO_KERNEL, {}, "scan"),
        (mo.Squint(512), AVX512, {}, "kernel"),
        (mo.Squint(512), BASELINE, {}, "scan"),
        (mo.Squint(4), GPU, {}, "blocks"),
        (mo.Squint(4), GPU, {"streams": 64}, "scan"),
        (mo.Squint(4), GPU, {"rounds": 100}, "scan"),
        (mo.Squint(128), GPU, {}, "scan"),
        (mo.Squint(4), TPU, {}, "scan"),
        (mo.AdaHedge(4), AVX512, {"solver": "scan"}, "kernel"),
        (mo.AdaHedge(4), AVX512, {"rounds": 5}, "kernel"),
        (mo.AdaHedge(4, prior=PRIOR), AVX512, {}, "kernel"),
        (mo.AdaHedge(4, prior=PRIOR), GPU, {}, "scan"),
        (mo.AdaHedge(4), GPU, {}, "blocks"),
        (mo.AdaHedge(4), GPU, {"record_every": 1000}, "blocks"),
        (mo.AdaHedge(4), GPU, {"record_every": 2}, "scan"),
        (mo.AdaHedge(4), GPU, {"solver": "scan"}, "scan"),
        (mo.Tracking(4), GPU, {}, "blocks"),
        (mo.Tracking(4), AVX512, {}, "lanes"),
        (mo.Tracking(64), AVX512, {}, "kernel"),
        (mo.Tracking(64, method="native"), AVX512, {}, "kernel"),
        (mo.Tracking(64), AVX512, {"solver": "parallel"}, "lanes"),
        (mo.Optimistic(4), AVX512, {}, "kernel"),
        (mo.Optimistic(4), AVX512, {"solver": "parallel"}, "blocks"),
        (mo.Tracking(4), NO_KERNEL, {}, "blocks"),
        (mo.Tracking(16), NO_KERNEL, {}, "scan"),
        (mo.rotations.AdaHedge(3), AVX512, {}, "lanes"),
        (mo.rotations.AdaHedge(3), NO_KERNEL, {}, "scan"),
        (mo.rotations.AdaHedge(3), GPU, {}, "blocks"),
        (mo.Optimistic(4), GPU, {}, "blocks"),
        (mo.Hedge(4), GPU, {"holds_tracer": True}, "scan"),
        (mo.StreamingPCA(4, 1), AVX512, {}, "scan"),
        (OnlyLanes(4), AVX512, {}, "lanes"),
        (OnlyLanes(4), AVX512, {"record_every": 1000}, "lanes"),
        (OnlyLanes(4), AVX512, {"record_every": 2}, "scan"),
        (OnlyLanes(4), AVX512, {"rounds": 5}, "scan"),
        (OnlyLanes(4), AVX512, {"rounds": 5, "solver": "parallel"}, "lanes"),
        (OnlyLanes(4), AVX512, {"solver": "scan"}, "scan"),
        (OnlyLanes(4, method="eigh"), AVX512, {}, "scan"),
        (OnlyLanes(4), NO_KERNEL, {}, "scan"),
        (OnlyLanes(4), GPU, {}, "scan"),
    ],
)
def test_the_path(learner, machine, work, path):
    assert plan(learner, machine, **work).path == path


@pytest.mark.parametrize(
    ("learner", "work", "reason"),
    [
        (mo.AdaHedge(4, prior=PRIOR), {}, "with a prior"),
        (mo.AdaHedge(4), {"given": False}, "each play in turn"),
        (mo.Hedge(4), {"holds_tracer": True}, "closes over a traced value"),
        (mo.rotations.Squint(2), {}, "one by one"),
        (mo.StreamingPCA(2, rank=1), {}, "one by one"),
    ],
)
def test_what_needs_the_scan_says_so(learner, work, reason):
    with pytest.raises(ValueError, match=f'{reason}.*Use solver="scan"'):
        plan(learner, solver="parallel", **work)


def test_a_block_follows_the_memory_budget():
    def block(dim, size, **work):
        return plan(mo.Squint(dim, grid=mo.Grid.anytime(size)), solver="parallel", **work).chunk

    assert block(32, 4) == 4 * block(64, 4) == 16 * block(64, 16) == 4 * block(32, 4, streams=4)
    assert block(4096, 12) == 1


@pytest.mark.parametrize(
    ("work", "chunk", "least"),
    [
        ({}, 4096, 4096),
        ({"calls_user": True}, 4096, 1),
        ({"calls_user": True, "record_every": 1000}, 4000, 1),
        ({"calls_user": True, "record_every": 4098}, 2049, 1),
        ({"calls_user": True, "record_every": 10, "record_bytes": 2**20}, 40, 1),
        ({"calls_user": True, "record_every": 10, "record_bytes": 2**30}, 10, 1),
        ({"calls_user": True, "record_every": 100, "solver": "parallel"}, 1000, 100),
    ],
)
def test_a_chunk_ends_on_a_record_and_only_a_users_function_cuts_it_short(work, chunk, least):
    chosen = plan(mo.Squint(4), **work)
    assert (chosen.chunk, chosen.least) == (chunk, least)


def test_a_block_gives_the_solver_of_a_gpu_a_batch_that_it_can_count():
    chosen = plan(mo.Tracking(2), GPU, streams=48)
    assert chosen.path == "blocks"
    assert 2**16 < 48 * 12 * chosen.chunk <= 2**17
