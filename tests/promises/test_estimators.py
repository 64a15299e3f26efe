"""An `OnlinePCA` that a release pickled answers as it did, and goes on learning."""

import pickle
from pathlib import Path

import flax.serialization
import numpy as np
import pytest

from tests.promises import estimators
from tests.support.checking import close

PICKLES = sorted(Path(__file__).parent.glob("format-*/OnlinePCA-*.pickle"))
every_pickle = pytest.mark.parametrize("path", PICKLES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def opened(path):
    """The model, and what was recorded beside it."""
    recorded = flax.serialization.msgpack_restore(path.with_suffix(".msgpack").read_bytes())
    return pickle.loads(path.read_bytes()), recorded


def check_answers(model, probe, expected):
    tolerance = 1e-4 if probe.dtype == np.float32 else 1e-9
    for key, answer in estimators.answers(model, probe).items():
        assert answer.dtype == expected[key].dtype, key
        np.testing.assert_allclose(answer, expected[key], tolerance, tolerance, err_msg=key)


@every_pickle
def test_it_answers_as_it_did(path):
    model, recorded = opened(path)
    assert (
        model.get_params().items()
        >= estimators.OPTIONS[path.stem.removeprefix("OnlinePCA-")].items()
    )
    check_answers(model, recorded["probe"], recorded["now"])
    check_answers(pickle.loads(pickle.dumps(model)), recorded["probe"], recorded["now"])


@every_pickle
def test_it_goes_on(path):
    model, recorded = opened(path)
    model, later = estimators.go_on(model, recorded["future"]), recorded["later"]
    if not model.follow:
        check_answers(model, recorded["probe"], later)
        return
    # How a stream is followed may improve. This one is steady, so every good way agrees roughly.
    assert model.n_samples_seen_ == later["n_samples_seen_"]
    close((model.components_ * later["components_"]).sum(1), 1, 0.02)
    close(model.explained_variance_, later["explained_variance_"], 0, 0.2)
    close(model.mean_, later["mean_"], 1)
