import contextlib
import gc
import os
import sys

# Two workers share two cores, and spinning BLAS threads would slow each several times over.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiling frees millions of small blocks, which glibc then merges more cheaply.
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1")
# The workers share a GPU too, if there is one, and JAX would give most of it to the first.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# With both cores busy, each thread that XLA wakes would interrupt a round. Linux can let it wait.
with contextlib.suppress(AttributeError, OSError):
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
# For the sharding tests. Subprocesses inherit it, as a stored program is for one count of devices.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"

# Compiled programs are kept in the environment's folder, for all workers, subprocesses and runs.
# None goes stale: its key is the whole program, which calls the kernel by name and holds no copy.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(sys.prefix, "jax-cache"))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Each operation is labelled with one line of source, not with the whole of pytest's stack.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "1")

import jax
import pytest

pytest.register_assert_rewrite("tests.support")


_FIRST_VALUES = {}


def pytest_itemcollected(item):
    """A test marked `further` is `slow` for all but the first value of the named parameters."""
    names = {name for marker in item.iter_markers("further") for name in marker.args}
    given = item.callspec.params if hasattr(item, "callspec") else {}
    values = [given[name] for name in sorted(names & given.keys())]
    if values and not item.get_closest_marker("slow"):
        first = _FIRST_VALUES.setdefault((item.path, item.originalname), values)
        if any(a is not b for a, b in zip(values, first, strict=True)):
            item.add_marker("slow")


def group_of(item):
    """The tests that share programs: those of one file, or of one `xdist_group`."""
    if "attitude" in item.nodeid:  # its program has a callback, so JAX never stores it
        return "attitude"
    marker = item.get_closest_marker("xdist_group")
    return marker.args[0] if marker else item.path


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Puts the tests of each group in a row.

    Each worker starts on half of the list. One that runs out takes over half of what is left.
    """
    groups = {}
    for item in items:
        groups.setdefault(group_of(item), []).append(item)
    items[:] = [item for group in groups.values() for item in group]


def pytest_runtest_teardown(item, nextitem):
    """Thousands of live compiled programs would exhaust the process's memory maps."""
    if nextitem and group_of(nextitem) != group_of(item):
        jax.clear_caches()


def pytest_collection_finish():
    # Tracing would set off many collections, which need not visit the imported modules.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def strict_promotion(request):
    """The library must work for users who forbid implicit promotion. optax and flax do not."""
    if request.node.get_closest_marker("lenient"):
        yield
        return
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def on_the_cpu():
    """For what only a CPU does, on a machine with an accelerator."""
    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_device", "cpu")  # for every thread
    yield
    jax.config.update("jax_default_device", None)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
