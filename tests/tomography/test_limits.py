"""Sizes at and past the stated limits, each in a process with a cap on memory and time."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it caps and reads Linux's memory")

TOO_LARGE = """
import resource
import jax.numpy as jnp
import matrix_online as mo

resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30, 6 * 2**30))
for call in (
    lambda: mo.minimize(jnp.trace, 10**5),
    lambda: mo.tomography.fit({"Z" * 40: {"0" * 40: 1}}),
    lambda: mo.tomography.likelihood({"Z" * 20: {"0" * 20: 1}}),
    lambda: mo.tomography.probabilities([[1]], ["Z" * 20]),
    lambda: mo.LogBarrier(10**6).init(),
):
    try:
        call()
    except ValueError as error:
        print(error)
"""

EIGHT_QUBITS = """
import jax
import matrix_online as mo
from benchmarks import timing, tomography

jax.config.update("jax_enable_compilation_cache", False)  # the peak includes compiling
_, bases, counts = tomography.experiment(8, "random")
fit = mo.tomography.fit(tomography.as_dictionaries(bases, counts))
print(fit.gap, fit.steps, timing.peak_so_far())
"""


def test_what_is_too_large_is_refused_before_memory_runs_out():
    output = subprocess.check_output([sys.executable, "-c", TOO_LARGE], text=True, timeout=120)
    sizes = ["got 100,000", "40 qubits", "20 qubits", "20 qubits", "1,000,000"]
    assert all(size in line for size, line in zip(sizes, output.splitlines(), strict=True))


@pytest.mark.slow
def test_eight_qubits_fit_in_bounded_memory(request):
    command, root = [sys.executable, "-c", EIGHT_QUBITS], request.config.rootpath
    gap, steps, peak = map(float, subprocess.check_output(command, cwd=root).split())
    assert gap <= 0.1
    assert steps <= 300
    assert peak < 1.5e9
