"""What any release stored opens whole, by each route that its manual shows. Never edit a file."""

import flax.serialization
import jax
import numpy as np
import pytest

import matrix_online as mo
from tests.promises import saved
from tests.support.checking import close, same_trees
from tests.support.zoo import DIM, ONE_A_FAMILY

FIRST, SECOND = saved.ROOT / "format-1", saved.ROOT / "format-2"
SELF_TUNING = mo.AdaHedge | mo.Optimistic | mo.Tracking


def in_its_group(path):
    """It shares the programs of the contract test, which is slow for the same learners."""
    marks = [pytest.mark.xdist_group(f"zoo-{path.stem}")]
    marks += [pytest.mark.slow] * (path.stem not in ONE_A_FAMILY)
    return pytest.param(path, id=saved.label(path), marks=marks)


def test_every_layout_has_a_stored_file():
    missing = [name for name in saved.CASES if not saved.has_todays_layout(name)]
    assert not missing, "run python -m tests.promises.record"


def test_every_stored_file_has_a_learner():
    states = {path for path in saved.ROOT.glob("format-*/*.npz") if "class" in np.load(path)}
    assert states == set(saved.FILES)


def has_older_rule(path):
    """Since format 3, Tracking clips what its mixer sees."""
    return "Tracking" in path.stem and path.parent.name < "format-3"


@pytest.mark.parametrize("path", saved.FILES, ids=saved.label)
def test_a_state_opens_by_both_routes(path):
    learner, contents = saved.learner_of(path), saved.recorded(path)
    state = mo.load(path, learner)
    same_trees(mo.load(contents["state"], learner), state)
    if "PCA" not in path.stem:  # whose play may change with `forget`
        stored = contents["state"]
        same_trees(state[:3], (stored["play"], stored["rounds"], stored["rejected"]))


@pytest.mark.parametrize("path", [in_its_group(path) for path in saved.FILES])
def test_a_state_answers_and_goes_on_as_it_did(path):
    state, contents = mo.load(path, saved.learner_of(path)), saved.recorded(path)
    for key, expected in contents.get("now", {}).items():
        close(saved.answers(path, state)[key], expected, 1e-5, 1e-5)
    if not has_older_rule(path):
        seen = saved.go_on(path, state, contents["losses"])[1]
        for key, expected in contents["expected"].items():
            close(seen[key], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("path", list(filter(has_older_rule, saved.FILES)), ids=saved.label)
@pytest.mark.further("path")
def test_tracking_goes_on_learning(path):
    learner, contents = saved.learner_of(path), saved.recorded(path)
    earlier = mo.load(path, learner)
    state, seen = saved.go_on(path, earlier, contents["losses"])
    close(seen["loss"][0], contents["expected"]["loss"][0])
    assert (state.rounds, state.rejected) == (earlier.rounds + 6, earlier.rejected)
    for _ in range(5):
        state, seen = saved.go_on(path, state, np.repeat(contents["losses"][:1], 6, 0))
        assert seen["regret"] <= seen["bound"]
        assert learner.regret_since(state, earlier) <= learner.bound_since(state, earlier)
    least = 0 if "rotations" in path.stem else np.linalg.eigvalsh(contents["losses"][0])[0]
    close(seen["loss"][-1], least, 0.02)


@pytest.mark.parametrize("path", [p for p in saved.FILES if "PCA" not in p.stem], ids=saved.label)
def test_flax_restores_into_init_or_fails(path):
    """The recipe in the manual of 0.2.0. An older layout must never be misread."""
    learner, stored = saved.learner_of(path), saved.recorded(path)["state"]
    blank = jax.eval_shape(learner.init)
    if isinstance(learner, SELF_TUNING) and path.parent.name < "format-3":
        with pytest.raises(ValueError, match="field names"):
            flax.serialization.from_state_dict(blank, stored)
    else:
        same_trees(flax.serialization.from_state_dict(blank, stored), mo.load(path, learner))


def test_an_old_checkpoint_is_refused_by_another_learner():
    with_prior, plain = (
        saved.recorded(SECOND / x)["state"] for x in ("AdaHedge-prior", "AdaHedge")
    )
    with pytest.raises(ValueError, match=r"only it has state\.private\.log_prior"):
        mo.load(with_prior, mo.AdaHedge(DIM))
    with pytest.raises(ValueError, match="does not fit this Tracking"):
        mo.load(plain, mo.Tracking(DIM))


@pytest.mark.lenient
def test_a_checkpoint_of_orbax_opens():
    checkpoint = saved.from_orbax(FIRST / "orbax")
    del checkpoint["training-AdaHedge"]
    learner = mo.AdaHedge(DIM)
    state = mo.load(checkpoint.pop("AdaHedge-complex"), learner)
    close(state.play[0, 1], 0.0927366 - 0.0031383j)
    close([learner.regret(state), learner.bound(state)], [0.593169, 1.310256])

    assert len(checkpoint) == 6
    for name, dictionary in checkpoint.items():
        learner = saved.learner_of(path := FIRST / f"{name}.npz")
        same_trees(mo.load(dictionary, learner), mo.load(path, learner))
