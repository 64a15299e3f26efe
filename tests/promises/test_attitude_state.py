"""A state of `rotations.attitude` that `numpy.savez` wrote opens whole. Never edit the file."""

from pathlib import Path

import numpy as np

from matrix_online.rotations import attitude
from tests.attitude import sensors
from tests.support.checking import close, same_trees

HERE = Path(__file__).parent


def test_a_stored_attitude_state_goes_on():
    """It was stored after 7,000 rows of the recording."""
    with np.load(HERE.parents[1] / "recordings" / "broad_28_stationary_magnet.npz") as recording:
        rows = [recording[name][7000:7500] for name in ("gyr", "acc", "mag")]
    with np.load(HERE / "attitude-0.3.0.npz") as stored:
        opened = attitude(*(x[:0] for x in rows), rate=2000 / 21, state=stored).state
        same_trees({name: opened._asdict()[name] for name in stored}, dict(stored))
        result = attitude(*rows, rate=2000 / 21, state=stored)
    close(result.quaternion[-1], [0.458657, 0.209903, -0.854264, 0.125729], 1e-4)
    close(result.bias, [0.00336, 0.002039, -0.003845])


def test_a_stored_state_keeps_its_offset():
    """The same 7,000 rows, with an offset added."""
    later, name, offset = slice(7000, 7500), sensors.NAMES[2], np.float32([20, -30, 10])
    gyr, acc, mag = sensors.real_rows(later, name)
    with np.load(HERE / "attitude-0.4.0.npz") as stored:
        opened = attitude(gyr[:0], acc[:0], rate=sensors.RATE, state=stored).state
        same_trees({name: opened._asdict()[name] for name in stored}, dict(stored))
    close(opened.offset * opened.mag_unit, offset, 1)
    result = attitude(gyr, acc, mag + offset, rate=sensors.RATE, state=opened)
    assert sensors.errors(result.quaternion, name, later)[0] < 4
