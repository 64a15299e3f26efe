"""Sizes at and past the stated limits, each in a process with a cap on memory and time."""

import subprocess
import sys

import pytest

from benchmarks import tomography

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


def test_what_is_too_large_is_refused_before_memory_runs_out():
    output = subprocess.check_output([sys.executable, "-c", TOO_LARGE], text=True, timeout=120)
    sizes = ["got 100,000", "40 qubits", "20 qubits", "20 qubits", "1,000,000"]
    assert all(size in line for size, line in zip(sizes, output.splitlines(), strict=True))


@pytest.mark.slow
def test_eight_qubits_fit_in_bounded_memory():
    row = tomography.first_fit(8, "random")
    assert row["fit"]["gap"] <= 0.1
    assert row["fit"]["steps"] <= 300
    assert row["bytes"] < 1.5e9
