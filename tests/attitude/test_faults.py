"""Slow turns, pushes, gaps, and the faults of real sensors."""

import numpy as np
import pytest

from matrix_online.rotations import attitude
from tests.attitude import sensors
from tests.attitude.sensors import ACC, GYR, MAG, NAMES, RATE, burst, off_in_each_row, turning
from tests.support.checking import close, same_trees, slow


@pytest.mark.parametrize("degrees", [1, -3, 6])
def test_a_slow_turn_is_no_bias(degrees):
    truth, readings = turning(np.tile([0, 0, np.radians(degrees)], (4000, 1)))
    assert off_in_each_row(truth, readings)[1000:].max() < 1


@pytest.mark.parametrize("bias", [(10, 10, 10), (0, 0, 10), (-20, 8, 15)])
def test_a_large_bias_is_learnt_at_rest_and_kept_in_motion(bias):
    truth, readings = turning(np.vstack([np.zeros((1000, 3)), sensors.tumbling(2000)]))
    readings[GYR] += np.radians(bias)
    assert off_in_each_row(truth, readings)[600:].max() < 1


def test_without_mag_a_large_bias_costs_no_tilt():
    gyr, acc, _ = sensors.at_rest(2000)
    found = sensors.rotation(attitude(gyr + np.radians(10), acc, rate=100).quaternion[1000:])
    close(found.inv().apply([0, 0, 1]).mean(0), sensors.POSE.inv().apply([0, 0, 1]), 5e-3)


@pytest.mark.parametrize("push", [(2, 0, 0), (0, -4, 0)])
def test_a_push_of_five_seconds_is_no_tilt(push):
    truth, readings = turning(np.zeros((2500, 3)))
    readings[ACC] += burst(2500, 1000, 500, push)
    assert off_in_each_row(truth, readings)[500:].max() < 2


def test_a_tilt_that_no_other_sensor_saw_is_taken_in_the_end():
    gyr, acc, _ = sensors.at_rest(2500)
    acc[1000:] = [0, 0, 9.81]
    found = sensors.rotation(attitude(gyr, acc, rate=100).quaternion[-1])
    close(found.apply([0, 0, 1]), [0, 0, 1], 5e-3)


@pytest.mark.parametrize(
    ("rates", "limit", "rows"),
    [
        ((720, 0, 0), 500, 50),
        ((0, 400, 0), 250, 45),
        ((0, 0, 1000), 250, 18),
        ((600, 0, 0), 500, 15),
    ],
)
def test_rest_mends_a_flip_that_saturated_the_gyroscope(rates, limit, rows):
    truth, readings = turning(np.radians(burst(1600, 1000, rows, rates)))
    readings[GYR] = readings[GYR].clip(*np.radians([-limit, limit]))
    off = off_in_each_row(truth, readings)
    assert off[1000 + rows] > 10 > off[1300 + rows :].max()


@pytest.mark.parametrize("seconds", [2, 2e8])
def test_a_jump_of_the_clock_costs_little(seconds):
    truth, readings = turning(np.zeros((2000, 3)))
    readings[GYR] += 0.01
    dt = np.where(np.arange(2000) == 1000, seconds, 0.01)
    assert off_in_each_row(truth, readings, dt=dt)[500:].max() < 2


@pytest.mark.parametrize(("rates", "rows"), [(45, 200), ((0, 200, 0), 5), ((0, 0, 150), 2000)])
def test_a_fast_spin_is_followed(rates, rows):
    truth, readings = turning(burst(4000, 1000, rows, rates), rate=1000)
    assert off_in_each_row(truth, readings, rate=1000)[500:].max() < 2


@pytest.mark.parametrize("every", [1, 4], ids=["", "a slow magnetometer"])
@pytest.mark.parametrize("offset", [(15, -10, 5), (-300, 200, 100)])
def test_the_offset_is_learnt(offset, every):
    truth, readings = turning(sensors.tumbling(5000))
    readings[MAG] += offset
    readings[MAG][np.arange(5000) % every > 0] = np.nan
    state = attitude(*readings, rate=100).state
    close(state.offset * state.mag_unit, offset, 0.5)
    assert off_in_each_row(truth, readings)[3000:].max() < 3
    assert off_in_each_row(truth, readings, rate=100, offline=True).max() < 3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("share", [slow(0.1), slow(0.5), 2])
@pytest.mark.parametrize("offline", [False, slow(True)])
def test_an_offset_on_real_recordings(name, share, offline):
    gyr, acc, mag = sensors.real_rows(name=name)
    direction = np.random.default_rng(len(name)).normal(size=3)
    mag += 45 * share * direction / np.linalg.norm(direction)
    found = attitude(gyr, acc, mag, rate=RATE, offline=offline).quaternion
    second_half = slice(int(np.median(np.flatnonzero(sensors.recording(name)["mask"]))), None)
    assert sensors.errors(found[second_half], name, second_half)[0] < 4


def test_a_magnet_that_comes_just_after_a_small_offset_is_found_does_not_set_north():
    name = "28_stationary_magnet"
    gyr, acc, mag = sensors.real_rows(name=name)
    found = attitude(gyr, acc, mag + np.float32([-1, 0.016, -0.03]), rate=RATE).quaternion
    late = slice(13_000, None)
    assert sensors.errors(found[late], name, late)[0] < 4


def test_single_samples_learn_the_same_offset():
    _, readings = turning(sensors.tumbling(1200))
    readings[MAG] += [15, -10, 5]
    state = None
    for sample in zip(*readings, strict=True):
        state = attitude(*sample, rate=100, state=state).state
    assert state.offset.any()
    same_trees(state, attitude(*readings, rate=100).state)
