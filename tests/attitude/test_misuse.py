"""Sensors that are not what they are said to be are refused, and no others."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from matrix_online.rotations import attitude
from tests.attitude.sensors import NAMES, POSE, RATE, real_rows, simulated, tumbling, turning


def test_wrong_units_are_named_even_sample_by_sample():
    gyr, acc, mag = real_rows(slice(6000, 7000))
    with pytest.raises(ValueError, match=r"rad/s.*degrees a second"):
        attitude(np.degrees(gyr), acc, mag, rate=RATE, offline=True)

    def one_by_one(gyr, dt):
        so_far = None
        for sample in zip(gyr, acc, strict=True):
            so_far = attitude(*sample, dt=dt, state=so_far).state

    with pytest.raises(ValueError, match=r"rad/s.*degrees a second"):
        one_by_one(np.degrees(gyr), 1 / RATE)
    with pytest.raises(ValueError, match=r"5 of 5 rows.*milliseconds"):
        one_by_one(gyr, 1000 / RATE)

    gyr[:4], gyr[20:80] = 500, np.inf  # glitches are no unit
    assert np.isfinite(attitude(gyr[:100], acc[:100], rate=RATE).quaternion).all()


@pytest.mark.parametrize("degrees_a_second", [5, 20, 60])
def test_degrees_are_named_in_slow_motion_too(degrees_a_second):
    rates = np.tile(np.radians(degrees_a_second) * np.array([0.6, 0.8, 0]), (300, 1))
    gyr, acc, _ = simulated(POSE * Rotation.from_rotvec(rates.cumsum(0) / 100), rates)
    attitude(gyr, acc, rate=100)
    with pytest.raises(ValueError, match=r"rad/s.*degrees a second"):
        attitude(np.degrees(gyr), acc, rate=100)


@pytest.mark.parametrize("amplitude", [0.01, 0.1, 0.5, 1.0])
def test_a_pendulum_is_not_taken_for_degrees(amplitude):
    """Just above the bob, acc turns exactly a degree for each radian of the swing."""
    phases, place = 2 * np.pi * np.arange(2000) / 100, 1 - np.radians(1)
    angles, rates = amplitude * np.sin(phases), 2 * np.pi * amplitude * np.cos(phases)
    along_rod = np.cos(angles) + place * (rates / (2 * np.pi)) ** 2
    acc = np.c_[0 * angles, (1 - place) * np.sin(angles), along_rod]
    assert attitude(np.outer(rates, [1, 0, 0]), acc, rate=100).state.fast_rows == 0


@pytest.mark.parametrize(("axis", "amplitude", "has_mag"), [(2, 30, True), (0, 2, False)])
@pytest.mark.parametrize("unit", [1, 16.4], ids=["degrees", "counts"])
def test_degrees_are_named_in_a_yaw_or_a_sway(axis, amplitude, has_mag, unit):
    rates = np.outer(np.radians(amplitude) * np.sin(np.arange(2000) / 70), np.eye(3)[axis])
    _, (gyr, acc, mag) = turning(rates)
    with pytest.raises(ValueError, match=r"rad/s.*degrees a second"):
        attitude(unit * np.degrees(gyr), acc, mag if has_mag else None, rate=100)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("order", "signs", "offset"),
    [([1, 0, 2], [1, 1, -1], 0), ([0, 1, 2], [-1, 1, 1], [30, -20, 40])],
)
def test_a_magnetometer_on_other_axes_is_told_the_right_ones(name, order, signs, offset):
    gyr, acc, mag = real_rows(slice(3000, 8000), name)
    with pytest.raises(ValueError, match=re.escape(f"mag[..., {order}] * {signs} does")):
        attitude(gyr, acc, mag[:, order] * signs + offset, rate=RATE)


def test_acc_without_gravity_is_named():
    truth, (gyr, acc, mag) = turning(tumbling(1500))
    shaking = np.sin(np.arange(1500)[:, None] / [20, 30, 15])
    with pytest.raises(ValueError, match="acc holds no gravity"):
        attitude(gyr, acc + truth.inv().apply(shaking - [0, 0, 9.81]), mag, rate=100)


@pytest.mark.parametrize("name", NAMES)
def test_no_magnet_and_no_push_is_taken_for_misuse(name):
    gyr, acc, mag = real_rows(name=name)
    mag[6000:10_000] += [20, -30, 10]
    mag[11_000:] += 40 * np.sin(np.arange(len(mag) - 11_000) / 90)[:, None]
    acc[9000:9200] *= 0.01  # two seconds of free fall
    wrong = attitude(gyr, acc, mag, rate=RATE).state.time_wrong
    assert (wrong == 0).all()


def test_a_wheel_is_not_taken_for_misuse():
    _, (gyr, acc, mag) = turning(np.tile([20.0, 0, 0], (2000, 1)))
    state = attitude(gyr, acc + [0, 120, 0], mag, rate=100).state  # noqa: RUF005
    assert (state.time_wrong == 0).all()
