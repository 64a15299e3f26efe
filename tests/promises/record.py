"""Stores a state of each learner and optimiser whose layout has no stored file yet.

It changes no file.
"""

import pickle

import flax.serialization
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

import matrix_online as mo
from matrix_online._saving.migrations import FORMAT
from tests.attitude import sensors
from tests.promises import estimators, optimisers, saved
from tests.support import data
from tests.support.checking import import_nnx
from tests.support.zoo import DIM

FOLDER = saved.ROOT / f"format-{FORMAT}"
GRADIENTS = np.float32(data.hermitian((12, DIM, DIM), 5))


def record_learner(name):
    path = FOLDER / f"{name}.npz"
    if path.exists():
        raise SystemExit(f"The layout of {name} has changed: raise FORMAT, with a migration.")
    learner, past, future = saved.CASES[name].learner, saved.stream(path, 0), saved.stream(path, 1)
    past[2] = np.nan
    state, _ = saved.go_on(path, learner.init(), past)
    contents = {"state": state, "losses": future, "expected": saved.go_on(path, state, future)[1]}
    contents["now"] = saved.answers(path, state)
    path.with_suffix(".msgpack").write_bytes(flax.serialization.to_bytes(contents))
    mo.save(path, learner, state)


def record_optimiser(name, path):
    """During a gentle start, where there is one, and just after two rejected gradients."""
    params = {"w": np.float32(np.eye(DIM) / DIM if name == "SharedSquint" else data.density(DIM))}
    params |= {"bias": np.float32(0)} if name == "AdaHedge" else {}
    past, future = GRADIENTS[:6].copy(), GRADIENTS[6:]
    past[4:, 1, 1] = 0 if name == "AdaHedge" else np.nan  # clipping would pass a NaN on to Adam
    params, state, _ = optimisers.go_on(
        name, params, optimisers.OPTIMISERS[name].init(params), past
    )
    expected = optimisers.go_on(name, params, state, future)[2]
    contents = {"params": params, "state": state, "gradients": future, "expected": expected}
    path.write_bytes(flax.serialization.to_bytes(contents))


def record_nnx(folder):
    stack = jnp.float32(np.stack([np.eye(DIM) / DIM, data.density(DIM)]))
    optimizer = optimisers.nnx_optimizer(model := optimisers.nnx_model(stack, jnp.zeros(())))
    for gradient in GRADIENTS[:5]:
        optimisers.nnx_step(model, optimizer, gradient)
    state = import_nnx().state
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, {"model": state(model), "optimizer": state(optimizer)})


def record_estimator(name, path):
    model, probe = estimators.fitted(name), estimators.rows(name, 5, 1)
    path.write_bytes(pickle.dumps(model))
    future = estimators.rows(name, 90, 2)
    contents = {"probe": probe, "future": future, "now": estimators.answers(model, probe)}
    contents["later"] = estimators.answers(estimators.go_on(model, future), probe)
    path.with_suffix(".msgpack").write_bytes(flax.serialization.to_bytes(contents))


def record_attitude(path):
    """With an offset that it has learnt."""
    gyr, acc, mag = sensors.real_rows(slice(7000), sensors.NAMES[2])
    state = mo.rotations.attitude(
        gyr, acc, mag + np.float32([20, -30, 10]), rate=sensors.RATE
    ).state
    np.savez(path, **state._asdict())


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in saved.CASES:
        if not saved.has_todays_layout(name):
            record_learner(name)
    for name in ("AdaHedge", "Hedge-injected", "SharedSquint", "Tracking"):
        if not (path := FOLDER / f"training-{name}.msgpack").exists():
            record_optimiser(name, path)
    if not (FOLDER / "orbax-nnx").exists():
        record_nnx(FOLDER / "orbax-nnx")
    for name in ("exact-follow", "exact-standardize", "sketch-follow-float32"):
        if not (path := FOLDER / f"OnlinePCA-{name}.pickle").exists():
            record_estimator(name, path)
    if not (path := saved.ROOT / "attitude-0.4.0.npz").exists():
        record_attitude(path)
