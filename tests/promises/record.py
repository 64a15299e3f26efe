"""Adds new names and new learners to the promises. It never changes what is there."""

import flax.serialization
import numpy as np

from tests.promises import saved
from tests.promises.surface import LISTING, surface

if __name__ == "__main__":
    LISTING.touch()
    LISTING.write_text("\n".join(sorted(surface() | set(LISTING.read_text().splitlines()))) + "\n")
    saved.FOLDER.mkdir(exist_ok=True)
    for name in saved.NAMES:
        path = saved.FOLDER / f"{name}.msgpack"
        if not path.exists():
            past, future = saved.stream(name, 0), saved.stream(name, 1)
            past[2] = np.nan
            state, _ = saved.go_on(name, saved.blank(name), past)
            contents = {
                "state": state,
                "losses": future,
                "expected": saved.go_on(name, state, future)[1],
            }
            path.write_bytes(flax.serialization.to_bytes(contents))
