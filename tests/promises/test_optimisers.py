"""The state of an optimiser opens whole, whichever release stored it. Never edit a file."""

import flax.serialization
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

import matrix_online as mo
from matrix_online._optax.state import adapters_in
from tests.promises import optimisers, saved
from tests.support.checking import close, import_nnx, same_trees, slow
from tests.support.zoo import DIM

pytestmark = pytest.mark.lenient

FIRST, SECOND = saved.ROOT / "format-1", saved.ROOT / "format-2"
FILES = sorted(saved.ROOT.glob("format-*/training-*"))
OLD_FILES = [path for path in FILES if path.parent.name < "format-3"]
LEAST_ON_THE_SECOND_AXIS = np.diag(np.float32([1, 0, 1]))


def opened(path):
    name, contents = path.stem.removeprefix("training-"), saved.recorded(path)
    blank = jax.eval_shape(optimisers.OPTIMISERS[name].init, contents["params"])
    return name, contents, blank, mo.load(contents["state"], blank)


def old_adapter(node):
    """The part of a checkpoint of format 1 or 2 that `as_optax` wrote."""
    if not isinstance(node, dict) or "learners" in node:
        return node if isinstance(node, dict) else None
    return next(filter(None, map(old_adapter, node.values())), None)


@pytest.mark.parametrize(
    "path", [p if p.stem == "training-AdaHedge" else slow(p) for p in OLD_FILES], ids=saved.label
)
def test_an_older_state_opens_whole_and_goes_on_learning(path):
    """Those releases scaled gradients by another rule, so their next steps were others."""
    name, contents, _, state = opened(path)
    old, ((_, new),) = old_adapter(contents["state"]), adapters_in(state)
    learner, params = old["learners"]["w"], contents["params"]
    same_trees(new.learner["w"][:3], (learner["play"], learner["rounds"], learner["rejected"]))
    S = learner["private"].get("sums", learner["private"])["regret"]["total"]
    report = mo.optax_report(state, optimisers.LEARNERS[name])["w"]
    close(report.regret, np.linalg.eigvalsh(S)[-1])
    assert new.progress["w"].scale.divisor == abs(old["scales"]["w"])
    assert new.progress["w"].rejections == (2 if path.parent == SECOND else 0)
    if "means" in old:
        same_trees(mo.eval_params(state, params)["w"], old["means"]["w"])

    gradients = np.repeat(LEAST_ON_THE_SECOND_AXIS[None], 150, 0)
    _, state, seen = optimisers.go_on(name, params, state, gradients)
    assert adapters_in(state)[0][1].learner["w"].rounds == learner["rounds"] + 150  # no new start
    assert seen["rejected"] == learner["rejected"]
    assert seen["regret"] <= seen["bound"]
    assert seen["w"][1, 1] > 0.9


@pytest.mark.parametrize("path", sorted({*FILES} - {*OLD_FILES}), ids=saved.label)
@pytest.mark.further("path")
def test_training_goes_on_as_it_would_have(path):
    name, contents, blank, state = opened(path)
    same_trees(flax.serialization.from_state_dict(blank, contents["state"]), state)
    seen = optimisers.go_on(name, contents["params"], state, contents["gradients"])[2]
    for key, expected in contents["expected"].items():
        close(seen[key], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("path", OLD_FILES, ids=saved.label)
def test_flax_refuses_to_restore_an_older_state_directly(path):
    _, contents, blank, _ = opened(path)
    with pytest.raises(ValueError, match="field names"):
        flax.serialization.from_state_dict(blank, contents["state"])


def test_a_checkpoint_of_orbax_opens_only_through_load():
    name, contents, _, state = opened(FIRST / "training-AdaHedge")
    blank = optimisers.OPTIMISERS[name].init(contents["params"])
    checkpoint = saved.from_orbax(FIRST / "orbax")
    with (
        ocp.StandardCheckpointer() as checkpointer,
        pytest.raises(ValueError, match="do not match"),
    ):
        checkpointer.restore(FIRST / "orbax", checkpoint | {"training-AdaHedge": blank})
    same_trees(mo.load(checkpoint["training-AdaHedge"], blank), state)


@pytest.mark.parametrize(
    ("name", "opt"),
    [
        ("as_optax", mo.as_optax(mo.Squint(DIM, grid=mo.Grid([0.5, 0.1])))),
        ("as_optax-average", mo.as_optax(mo.AdaHedge(DIM), average=True)),
    ],
    ids=["Squint", "AdaHedge"],
)
def test_an_optimiser_that_was_stored_without_its_parameters_goes_on(name, opt):
    stored = saved.recorded(FIRST / name)["state"]
    old = stored["learners"]["w"]
    params = {"w": old["play"]}
    state = mo.load(stored, opt.init(params))
    for _ in range(150):
        updates, state = opt.update({"w": LEAST_ON_THE_SECOND_AXIS}, state, params)
        params = optax.apply_updates(params, updates)
    assert (state.learner["w"].rounds, state.rejected) == (old["rounds"] + 150, old["rejected"])
    assert params["w"][1, 1] > 0.9


@pytest.mark.parametrize("folder", sorted(saved.ROOT.glob("format-*/orbax-nnx")), ids=saved.label)
def test_an_optimiser_of_nnx_goes_on(folder):
    """It had taken five steps, on a stack of two matrices and a bias."""
    nnx = import_nnx()
    checkpoint = saved.from_orbax(folder)
    model = optimisers.nnx_model(*(checkpoint["model"][x]["value"] for x in ("W", "bias")))
    optimizer = optimisers.nnx_optimizer(model)
    stored = checkpoint["optimizer"]["opt_state"]
    if folder.parent.name < "format-3":
        with pytest.raises(ValueError, match="not available in state"):
            nnx.replace_by_pure_dict(nnx.state(optimizer), {"opt_state": stored})
    optimizer.opt_state = mo.load(stored, optimizer.opt_state)
    optimisers.nnx_step(model, optimizer, LEAST_ON_THE_SECOND_AXIS)
    close(model.bias[...], -0.599996)
    for _ in range(59):
        optimisers.nnx_step(model, optimizer, LEAST_ON_THE_SECOND_AXIS)
    ((_, state),) = adapters_in(optimizer.opt_state)
    close(state.split()[0].learner.rounds, [65, 65], 0)
    assert (model.W[...][:, 1, 1] > 0.9).all()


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
