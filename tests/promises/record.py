"""Stores a state of each learner whose layout has no stored file yet. It changes no file."""

import flax.serialization
import numpy as np

import matrix_online as mo
from matrix_online._saving.migrations import FORMAT
from tests.promises import saved
from tests.promises.saved import CASES

if __name__ == "__main__":
    for name in CASES:
        if saved.has_todays_layout(name):
            continue
        path = saved.ROOT / f"format-{FORMAT}" / f"{name}.npz"
        if path.exists():
            raise SystemExit(f"The layout of {name} has changed: raise FORMAT, with a migration.")
        path.parent.mkdir(exist_ok=True)
        past, future = saved.stream(path, 0), saved.stream(path, 1)
        past[2] = np.nan
        state, _ = saved.go_on(path, CASES[name].learner.init(), past)
        expected = saved.go_on(path, state, future)[1]
        contents = {"state": state, "losses": future, "expected": expected}
        contents["now"] = saved.answers(path, state)
        path.with_suffix(".msgpack").write_bytes(flax.serialization.to_bytes(contents))
        mo.save(path, CASES[name].learner, state)
