"""Recorded and simulated readings of inertial sensors, and the errors of an attitude."""

import functools
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from matrix_online.rotations import attitude

NAMES = ["02_slow_rotation", "16_fast_translation", "28_stationary_magnet"]
RECORDINGS = Path(__file__).parents[2] / "recordings"
RATE = 2000 / 21
POSE = Rotation.from_rotvec([0.3, -0.2, 1.0])
GYR, ACC, MAG = range(3)


@functools.cache
def recording(name="02_slow_rotation"):
    return dict(np.load(RECORDINGS / f"broad_{name}.npz"))


def real_rows(rows=slice(None), name="02_slow_rotation"):
    return [recording(name)[key][rows].copy() for key in ("gyr", "acc", "mag")]


def simulated(truth, gyr, noise=1.0):
    """The readings of a sensor with the true attitudes and rates, and noise of a common size."""
    gyr_noise, acc_noise, mag_noise = noise * np.random.default_rng(0).normal(size=(3, *gyr.shape))
    acc, mag = (truth.inv().apply(vector) for vector in ([0, 0, 9.81], [0, 20, -40]))
    return [gyr + 0.002 * gyr_noise, acc + 0.03 * acc_noise, mag + 0.3 * mag_noise]


def at_rest(rows, pose=POSE, noise=1.0):
    return simulated(pose, np.zeros((rows, 3)), noise)


def rotation(quaternion):
    return Rotation.from_quat(np.array(quaternion), scalar_first=True)


def degrees_off(quaternion, truth):
    return np.degrees((rotation(quaternion) * truth.inv()).magnitude())


def errors(quaternion, name="02_slow_rotation", rows=slice(None)):
    """The RMS error in degrees: in all, and of the inclination."""
    scored, truth = recording(name)["mask"][rows], recording(name)["quat"][rows]
    error = rotation(quaternion[scored]) * rotation(truth[scored]).inv()
    tilt = np.arccos(np.clip(error.as_matrix()[:, 2, 2], -1, 1))
    return np.degrees(np.sqrt(np.mean(np.square([error.magnitude(), tilt]), axis=1)))


def turning(rates, rate=100):
    """The true attitude after each row, and the readings, which belong to the middle of a row."""
    path = [Rotation.from_euler("z", 30, degrees=True).as_matrix()]
    for half_turn in Rotation.from_rotvec(np.repeat(rates, 2, axis=0) / (2 * rate)).as_matrix():
        path.append(path[-1] @ half_turn)
    middles, ends = Rotation.from_matrix(path[1::2]), Rotation.from_matrix(path[2::2])
    return ends, simulated(middles, rates, noise=0.5)


def tumbling(rows):
    return np.sin(np.arange(rows)[:, None] / 100 * [0.7, 1.1, 1.7] + [0, 1, 2])


def burst(rows, start, count, value):
    """Rows of 0, but for `count` of them."""
    values = np.zeros((rows, 3))
    values[start : start + count] = value
    return values


def off_in_each_row(truth, readings, **options):
    return degrees_off(attitude(*readings, **options or {"rate": 100}).quaternion, truth)
