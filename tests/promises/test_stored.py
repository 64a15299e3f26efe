"""What any release stored opens whole, by each route that its manual shows. Never edit a file."""

import flax.serialization
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import matrix_online as mo
from tests.promises import optimisers, saved
from tests.support.checking import close, same_trees
from tests.support.zoo import DIM

FIRST = saved.ROOT / "format-1"
EVERY_FILE = [
    pytest.param(path, id=saved.label(path), marks=pytest.mark.xdist_group(f"zoo-{path.stem}"))
    for path in saved.FILES
]


def test_every_layout_has_a_stored_file():
    missing = [name for name in saved.CASES if not saved.has_todays_layout(name)]
    assert not missing, "run python -m tests.promises.record"


def test_every_stored_file_has_a_learner():
    states = {path for path in saved.ROOT.glob("format-*/*.npz") if "class" in np.load(path)}
    assert states == set(saved.FILES)


@pytest.mark.parametrize("path", EVERY_FILE)
def test_a_state_opens_by_both_routes_and_goes_on(path):
    learner, contents = saved.learner_of(path), saved.recorded(path)
    state = mo.load(path, learner)
    same_trees(mo.load(contents["state"], learner), state)
    seen = saved.go_on(path, state, contents["losses"])[1]
    for key, expected in contents["expected"].items():
        close(seen[key], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("path", [p for p in saved.FILES if "PCA" not in p.stem], ids=saved.label)
def test_flax_still_restores_into_init(path):
    """The recipe in the manual of 0.2.0. Only the PCA learners have changed their layout since."""
    learner = saved.learner_of(path)
    blank = jax.eval_shape(learner.init)
    restored = flax.serialization.from_state_dict(blank, saved.recorded(path)["state"])
    same_trees(restored, mo.load(path, learner))


def test_a_checkpoint_of_orbax_opens():
    with ocp.StandardCheckpointer() as checkpointer:
        checkpoint = checkpointer.restore(FIRST / "orbax")
    training = saved.recorded(FIRST / "training-AdaHedge")["state"]
    same_trees(jax.tree.leaves(checkpoint.pop("training-AdaHedge")), jax.tree.leaves(training))

    learner = mo.AdaHedge(DIM)
    state = mo.load(checkpoint.pop("AdaHedge-complex"), learner)
    close(state.play[0, 1], 0.0927366 - 0.0031383j)
    close([learner.regret(state), learner.bound(state)], [0.593169, 1.310256])

    assert len(checkpoint) == 6
    for name, dictionary in checkpoint.items():
        learner = saved.learner_of(path := FIRST / f"{name}.npz")
        same_trees(mo.load(dictionary, learner), mo.load(path, learner))


@pytest.mark.lenient
@pytest.mark.parametrize("path", sorted(saved.ROOT.glob("format-*/training-*")), ids=saved.label)
def test_training_goes_on_as_it_would_have(path):
    name, contents = path.stem.removeprefix("training-"), saved.recorded(path)
    params = contents["params"]
    blank = optimisers.OPTIMISERS[name].init(params)
    state = flax.serialization.from_state_dict(blank, contents["state"])
    seen = optimisers.go_on(name, params, state, contents["gradients"])[2]
    for key, expected in contents["expected"].items():
        close(seen[key], expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("name", "opt"),
    [
        ("as_optax", mo.as_optax(mo.Squint(DIM, grid=mo.Grid([0.5, 0.1])))),
        ("as_optax-average", mo.as_optax(mo.AdaHedge(DIM), average=True)),
    ],
    ids=["Squint", "AdaHedge"],
)
def test_an_optimiser_that_was_stored_without_its_parameters_goes_on(name, opt):
    """The recorded update leads from the first parameters to the last play."""
    contents, first = saved.recorded(FIRST / name), {"w": np.diag(np.float32([0.5, 0.3, 0.2]))}
    state = flax.serialization.from_state_dict(opt.init(first), contents["state"])
    params, expected = {"w": state.learners["w"].play}, contents["expected"]
    for grad in contents["losses"]:
        updates, state = opt.update({"w": grad}, state, params)
        params = {"w": params["w"] + updates["w"]}
    close(params["w"] - first["w"], expected["update"])
    assert state.rejected == expected["rejected"]
    if "mean" in expected:
        close(mo.eval_params(state, params)["w"], expected["mean"])
