"""The stored states of learners: where they lie, and what a user sees when one goes on.

Each has a file of `mo.save`, and one of flax with the same state, six more losses, and what the
release that wrote them gave for those.
"""

from pathlib import Path

import flax.serialization
import jax
import numpy as np
import orbax.checkpoint as ocp

import matrix_online as mo
from tests.support import data, zoo
from tests.support.zoo import DIM, Case

ROOT = Path(__file__).parent
_PRIOR = data.density(DIM, 4)
CASES = zoo.CASES | {
    "AdaHedge-prior": Case(lambda h: mo.AdaHedge(DIM, prior=_PRIOR, discount=0.5 + h / 2)),
    "Tracking-prior": Case(lambda h: mo.Tracking(DIM, size=3, prior=_PRIOR)),
    "Optimistic-prior": Case(lambda h: mo.Optimistic(DIM, prior=_PRIOR)),
}
FILES = [path for name in CASES for path in sorted(ROOT.glob(f"format-*/{name}.npz"))]

# The zoo follows today's defaults. These were stored under others.
_OLD_DEFAULTS = {
    "format-1/StreamingPCA": mo.StreamingPCA(DIM, rank=1, forget=False),
    "format-1/StreamingPCA-forget": mo.StreamingPCA(DIM, rank=1, forget=True),
}


def label(path):
    return f"{path.parent.name}/{path.stem}"


def learner_of(path):
    return _OLD_DEFAULTS.get(label(path), CASES[path.stem].learner)


def recorded(path):
    """What flax wrote beside this file, as it restores it with no target."""
    return flax.serialization.msgpack_restore(path.with_suffix(".msgpack").read_bytes())


def from_orbax(folder):
    """With no target, whichever device wrote it."""
    here = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        return checkpointer.restore(folder, args=ocp.args.StandardRestore(fallback_sharding=here))


def has_todays_layout(name):
    """Whether some stored state of this learner has just the fields that a new one has."""
    blank = flax.serialization.to_state_dict(jax.eval_shape(CASES[name].learner.init))
    stored = [recorded(path)["state"] for path in FILES if path.stem == name]
    return jax.tree.structure(blank) in map(jax.tree.structure, stored)


def stream(path, seed):
    """Six rounds as one array; for rotations, of pairs with time first; or of factors."""
    losses = CASES[path.stem].stream(6, seed)
    losses = losses.factor if isinstance(losses, mo.LowRank) else losses
    return np.stack(losses, axis=1) if isinstance(losses, tuple) else losses


def go_on(path, state, losses):
    """The next state, and all that a user sees of it."""
    losses = mo.LowRank(losses, scale=-1) if CASES[path.stem].kind == "gains" else losses
    state, history = mo.run(learner_of(path), losses, state=state, on_invalid="skip")
    return state, answers(path, state) | {"loss": history.loss}


def answers(path, state):
    """All that a user can read from a state."""
    learner = learner_of(path)
    seen = {"play": state.play, "rounds": state.rounds, "rejected": state.rejected}
    if CASES[path.stem].has_regret:
        seen["regret"] = learner.regret(state)
    else:
        seen["excess_bound"] = learner.excess_bound(state)
    return seen | {"bound": learner.bound(state)}
