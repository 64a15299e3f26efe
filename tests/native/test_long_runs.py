"""A million rounds: single precision against double."""

import dataclasses

import numpy as np
import pytest

import matrix_online as mo
from tests.support import data, hard_streams
from tests.support.checking import close

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("needs_kernel", "x64")]


@pytest.fixture(scope="module", params=["noise", "rank one", "tied"])
def stream(request):
    return request.param, hard_streams.losses(request.param, 10**6, 4)[0]


@pytest.mark.parametrize("kind", [mo.AdaHedge, mo.Tracking, mo.Optimistic, mo.Hedge])
def test_a_million_rounds(kind, stream):
    learner, (name, losses) = kind(4), stream
    state, history = mo.run(learner, losses, state=learner.init("float32"))
    exact, expected = mo.run(learner, losses, state=learner.init("float64"), solver="scan")
    errors = np.abs(np.asarray(history.loss) - np.asarray(expected.loss))
    allowed = 2e-4 if name in hard_streams.WITH_TIES or kind is mo.Optimistic else 2e-6
    # Tracking's clipped mixer starts at a high rate, which magnifies its copies' rounding.
    settled = 200 if kind is mo.Tracking else 0
    assert errors[settled:].max() <= allowed
    assert errors.max() <= max(allowed, 5e-6)
    close(learner.regret(state), learner.regret(exact), 0.1, 1e-3)
    assert learner.regret(state) <= learner.bound(state)


@pytest.fixture(scope="module")
def near_tie():
    """Two best directions, which only the noise tells apart."""
    basis = data.unitary(4)
    noise = 0.01 * data.hermitian((10**6, 4, 4), 1)
    return np.float32((basis * [0.2, 0.2, 0.8, 0.8]) @ basis.T + noise)


EIGH = [("eigh", "auto"), ("eigh", "scan")]
DEFAULT = [("auto", "auto"), ("auto", "scan")]


@pytest.mark.parametrize(
    ("default", "ways"),
    [
        (mo.AdaHedge(4), DEFAULT + EIGH),
        (mo.Optimistic(4), DEFAULT + EIGH),
        (mo.Tracking(4), DEFAULT),
        (mo.Tracking(4, size=3), EIGH),  # each copy takes a million calls of LAPACK
    ],
    ids=["AdaHedge", "Optimistic", "Tracking", "Tracking-eigh"],
)
def test_a_million_rounds_at_a_near_tie(default, ways, near_tie):
    exact = mo.run(default, near_tie, state=default.init("float64"))[0]
    for method, solver in ways:
        learner = dataclasses.replace(default, method=method)
        state = mo.run(learner, near_tie, state=learner.init("float32"), solver=solver)[0]
        close(state.play, exact.play, 0.01)
        close(learner.bound(state), learner.bound(exact), 0, 0.12)
        assert learner.regret(state) <= learner.bound(state)
