"""What any release stored opens whole, by each route that its manual shows. Never edit a file."""

import flax.serialization
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

import matrix_online as mo
from tests.promises import optimisers, saved
from tests.support import data
from tests.support.checking import close, import_nnx, same_trees
from tests.support.zoo import DIM

FIRST, SECOND = saved.ROOT / "format-1", saved.ROOT / "format-2"
SELF_TUNING = mo.AdaHedge | mo.Optimistic | mo.Tracking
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


def has_older_rule(path):
    """Since format 3, Tracking clips what its mixer sees."""
    return "Tracking" in path.stem and path.parent.name < "format-3"


@pytest.mark.parametrize("path", EVERY_FILE)
def test_a_state_opens_by_both_routes_and_goes_on(path):
    learner, contents = saved.learner_of(path), saved.recorded(path)
    state = mo.load(path, learner)
    same_trees(mo.load(contents["state"], learner), state)
    if "PCA" not in path.stem:  # whose play may change with `forget`
        stored = contents["state"]
        same_trees(state[:3], (stored["play"], stored["rounds"], stored["rejected"]))
    for key, expected in contents.get("now", {}).items():
        close(saved.answers(path, state)[key], expected, 1e-5, 1e-5)
    if not has_older_rule(path):
        seen = saved.go_on(path, state, contents["losses"])[1]
        for key, expected in contents["expected"].items():
            close(seen[key], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("path", list(filter(has_older_rule, saved.FILES)), ids=saved.label)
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
    with ocp.StandardCheckpointer() as checkpointer:
        checkpoint = checkpointer.restore(FIRST / "orbax")
    training = saved.recorded(FIRST / "training-AdaHedge")
    blank = optimisers.OPTIMISERS["AdaHedge"].init(training["params"])
    opened = mo.load(checkpoint.pop("training-AdaHedge"), blank)
    same_trees(opened, mo.load(training["state"], blank))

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
    state = mo.load(contents["state"], blank)
    if has_older_rule(path):
        assert (state.learners["w"].play == contents["state"]["learners"]["w"]["play"]).all()
        gradients = np.repeat(np.diag(np.float32([1, 0, 1]))[None], 60, 0)
        seen = optimisers.go_on(name, params, state, gradients)[2]
        assert seen["rejected"] == contents["expected"]["rejected"]
        assert seen["regret"] <= seen["bound"]
        assert seen["w"][1, 1] > 0.99
        return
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
    state = mo.load(contents["state"], opt.init(first))
    params, expected = {"w": state.learners["w"].play}, contents["expected"]
    for grad in contents["losses"]:
        updates, state = opt.update({"w": grad}, state, params)
        params = {"w": params["w"] + updates["w"]}
    close(params["w"] - first["w"], expected["update"])
    assert state.rejected == expected["rejected"]
    if "mean" in expected:
        close(mo.eval_params(state, params)["w"], expected["mean"])


@pytest.mark.lenient
def test_an_optimiser_of_nnx_goes_on():
    """It had taken five steps, on a stack of two matrices and a bias."""
    nnx, gradient = import_nnx(), np.float32(data.hermitian((20, 3, 3), 5))[5]
    with ocp.StandardCheckpointer() as checkpointer:
        checkpoint = checkpointer.restore(SECOND / "orbax-nnx")

    class Model(nnx.Module):
        def __init__(self):
            self.W, self.bias = (nnx.Param(checkpoint["model"][x]["value"]) for x in ("W", "bias"))

    parts = {True: mo.as_optax(mo.AdaHedge(3), average=True), False: optax.adam(0.1)}
    opt = optax.partition(parts, lambda params: jax.tree.map(lambda x: x.ndim == 3, params))
    optimizer = nnx.Optimizer(model := Model(), opt, wrt=nnx.Param)
    optimizer.opt_state = mo.load(checkpoint["optimizer"]["opt_state"], optimizer.opt_state)
    grads = nnx.grad(lambda m: (m.W[...] * gradient).sum() + m.bias[...].sum())(model)
    optimizer.update(model, grads)
    close(model.W[...][:, 0], [[0.268184, -0.080809, 0.119266], [0.413392, 0.111443, 0.422623]])
    close(model.bias[...], -0.599996)


@pytest.mark.lenient
def test_a_checkpoint_that_is_not_this_optimisers_is_refused():
    contents = saved.recorded(SECOND / "training-Optimistic")
    stored, params = contents["state"], contents["params"]
    for opt in mo.as_optax(mo.AdaHedge(DIM)), mo.as_optax(mo.Optimistic(DIM), average=True):
        with pytest.raises(ValueError, match="does not fit this optimiser"):
            mo.load(stored, opt.init(params))
    opt = optimisers.OPTIMISERS["Optimistic"]
    with pytest.raises(ValueError, match=r"has the shape \(3, 3\) there, and \(2, 3, 3\) here"):
        mo.load(stored, opt.init({"w": np.stack(2 * [params["w"]])}))
    with pytest.raises(TypeError, match="Restore it with no target"):
        mo.load("state.npz", opt.init(params))
