"""The table of cases for `choose`. Nothing is compiled."""

import dataclasses

import jax
import numpy as np
import pytest

import matrix_online as mo
from matrix_online._backend import kernel
from matrix_online._core.learner import fast_paths
from matrix_online._core.state import FastPaths, Kernel
from matrix_online._runner import plan as planning
from matrix_online._runner.results import Recorder
from matrix_online._runner.sources import Given, Gradient

AVX512, BASELINE = ("cpu", "avx512"), ("cpu", "baseline")
NO_KERNEL, GPU, TPU = ("cpu", "none"), ("cuda", "avx512"), ("tpu", "none")
PRIOR = np.diag([0.1, 0.2, 0.3, 0.4])


@dataclasses.dataclass(frozen=True, eq=False)
class OnlyLanes(mo.Hedge):
    pass


fast_paths.register(OnlyLanes, lambda x: FastPaths(lanes=Kernel(None, "lanes", x.method)))


def plan(learner, machine=AVX512, rounds=10**6, solver="auto", streams=1, **work):
    state, recorder = jax.eval_shape(learner.init), None
    if every := work.get("record_every"):
        size = work.get("record_bytes", 0)
        recorder = Recorder.of(lambda *_: jax.numpy.zeros(size, bool), every, learner, state)
    source = Given() if work.get("given", True) else Gradient(None)
    job = planning.Job(learner, source, recorder, solver, platform=machine[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "instruction_set", lambda: machine[1])
        patch.setattr(planning, "closed_over_by", lambda _: work.get("holds_tracer"))
        losses = jax.ShapeDtypeStruct((rounds, learner.dim, learner.dim), "float32")
        return planning.choose(job, state, losses, streams)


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
        (mo.Squint(4), GPU, {"streams": 128}, "scan"),
        (mo.Squint(4), GPU, {"rounds": 100}, "scan"),
        (mo.Squint(256), GPU, {"rounds": 100}, "blocks"),
        (mo.Squint(512), GPU, {}, "scan"),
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
        ({"given": False, "record_every": 1}, 4096, 1),
        ({"record_every": 1000}, 4000, 1),
        ({"record_every": 4098}, 2049, 1),
        ({"record_every": 10, "record_bytes": 2**20}, 40, 1),
        ({"record_every": 10, "record_bytes": 2**30}, 10, 1),
        ({"record_every": 100, "solver": "parallel"}, 1000, 100),
    ],
)
def test_a_chunk_ends_on_a_record_and_a_users_function_may_cut_it_short(work, chunk, least):
    chosen = plan(mo.Squint(4), **work)
    assert (chosen.chunk, chosen.least) == (chunk, least)


def test_a_block_gives_the_solver_of_a_gpu_a_batch_that_it_can_count():
    chosen = plan(mo.Tracking(2), GPU, streams=48)
    assert chosen.path == "blocks"
    assert 2**16 < 48 * 12 * chosen.chunk <= 2**17


def test_slow_rounds_can_be_stopped_after_each():
    assert plan(mo.Tracking(512)).least == 1
