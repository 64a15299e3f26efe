"""What the library does where the machine, or JAX, cannot give it what it asks for."""

import subprocess
import sys

import pytest

PAST_THE_LIMITS = """
import resource
import matrix_online as mo

mo.AdaHedge(2).init()
resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30, 6 * 2**30))
for make in (
    lambda: mo.AdaHedge(10**5),
    lambda: mo.rotations.AdaHedge(10**5),
    lambda: mo.Tracking(2**14).init(),
    lambda: mo.run(mo.IProd(2**14), []),
):
    try:
        make()
    except ValueError as error:
        print(error)
"""

WITHOUT_A_NAME = """
import jax, numpy as np
from jax.interpreters import batching

del batching.fancy_primitive_batchers
import matrix_online as mo
from matrix_online._backend import kernel

losses = np.array(2 * [100 * [np.diag([1000, 0])]])
regret = jax.vmap(lambda x: mo.AdaHedge(2).regret(mo.run(mo.AdaHedge(2), x)[0]))(losses)
print(kernel.describe(), round(float(regret[0])))
"""


def output_of(program, request):
    command, root = [sys.executable, "-c", program], request.config.rootpath
    return subprocess.check_output(command, cwd=root, text=True, timeout=300)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_size_past_the_limit_is_refused_before_memory_runs_out(request):
    messages = output_of(PAST_THE_LIMITS, request).splitlines()
    assert len(messages) == 4
    assert all("at most" in message and "got 100,000" in message for message in messages[:2])
    assert all("dim=16,384" in message and "8 GiB" in message for message in messages[2:])


def test_without_a_name_that_jax_does_not_promise_only_the_kernel_is_lost(request):
    printed = output_of(WITHOUT_A_NAME, request)
    assert printed.startswith("none, JAX only")
    assert printed.endswith(" 836\n")
