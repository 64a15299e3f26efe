"""The saved states: who made each, and what it must do when it goes on."""

from pathlib import Path

import numpy as np

import matrix_online as mo
from tests.support.zoo import CASES, DIM

FOLDER = Path(__file__).with_name("format-1")
NAMES = [*CASES, "as_optax"]
_OPTIMISER = mo.as_optax(mo.Squint(DIM, grid=mo.Grid([0.5, 0.1])))
_PARAMS = {"w": np.diag(np.float32([0.5, 0.3, 0.2]))}


def blank(name):
    return _OPTIMISER.init(_PARAMS) if name == "as_optax" else CASES[name].learner.init()


def stream(name, seed):
    """Six rounds as one array; for rotations, of pairs with time first."""
    losses = CASES.get(name, CASES["Squint"]).stream(6, seed)
    return np.stack(losses, axis=1) if isinstance(losses, tuple) else losses


def go_on(name, state, losses):
    """The next state, and all that a user sees of it."""
    if name == "as_optax":
        for grad in losses:
            updates, state = _OPTIMISER.update({"w": grad}, state, _PARAMS)
        return state, {"update": updates["w"], "rejected": state.rejected}
    learner = CASES[name].learner
    state, history = mo.run(learner, losses, state=state, on_invalid="skip")
    seen = {"play": state.play, "rounds": state.rounds, "rejected": state.rejected}
    return state, seen | {
        "loss": history.loss,
        "regret": learner.regret(state),
        "bound": learner.bound(state),
    }
