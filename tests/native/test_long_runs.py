"""A million rounds in the lanes: single precision against double."""

import numpy as np
import pytest

import matrix_online as mo
from tests.support import hard_streams
from tests.support.checking import close

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("needs_kernel", "x64")]


@pytest.fixture(scope="module", params=["noise", "rank one", "tied"])
def stream(request):
    return request.param, hard_streams.losses(request.param, 10**6, 4)[0]


@pytest.mark.parametrize("kind", [mo.AdaHedge, mo.Tracking, mo.Optimistic, mo.Hedge])
def test_a_million_rounds(kind, stream):
    learner, (name, losses) = kind(4), stream
    state, history = mo.run(learner, losses, state=learner.init("float32"))
    # AdaHedge has rounds of its own in the kernel. The scans of the others would take minutes.
    solver = "scan" if kind is mo.AdaHedge else "auto"
    exact, expected = mo.run(learner, losses, state=learner.init("float64"), solver=solver)
    error = np.abs(np.asarray(history.loss) - np.asarray(expected.loss)).max()
    assert error <= (2e-4 if name in hard_streams.WITH_TIES else 2e-6)
    close(learner.regret(state), learner.regret(exact), 0.1, 1e-3)
    assert learner.regret(state) <= learner.bound(state)
