"""Attitude from an inertial sensor. Outside a trace, every test shares one compiled program."""

import functools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from matrix_online.rotations import attitude
from matrix_online.rotations._attitude import readings, scanning, stages, state
from tests.attitude.sensors import (
    ACC,
    GYR,
    MAG,
    POSE,
    RATE,
    at_rest,
    degrees_off,
    errors,
    real_rows,
    rotation,
    simulated,
)
from tests.support import checking
from tests.support.checking import close, same_trees


def assert_continuous_unit(quaternion):
    close(np.linalg.norm(quaternion, axis=1), 1)
    assert (quaternion[1:] * quaternion[:-1]).sum(1).min() > 0


@pytest.mark.parametrize(
    ("name", "causal", "offline"),
    [
        ("02_slow_rotation", (0.64, 0.35), (0.57, 0.29)),
        ("16_fast_translation", (0.84, 0.63), (0.79, 0.59)),
        ("28_stationary_magnet", (1.84, 0.91), (1.85, 0.84)),
    ],
)
def test_the_errors_on_real_recordings(name, causal, offline):
    for is_offline, expected in enumerate([causal, offline]):
        found = attitude(*real_rows(name=name), rate=RATE, offline=bool(is_offline)).quaternion
        assert found.dtype == np.float32
        assert_continuous_unit(found)
        close(errors(found, name), expected, 0.02)


@pytest.mark.parametrize("offline", [False, True])
def test_the_magnetometer_has_no_part_in_the_inclination(offline):
    gyr, acc, mag = real_rows(slice(3000, 9000), "28_stationary_magnet")
    both = [attitude(gyr, acc, m, rate=RATE, offline=offline).quaternion for m in (mag, None)]
    assert_continuous_unit(both[1])
    close(*(rotation(found).inv().apply([0, 0, 1]) for found in both), 2e-6)


def test_it_learns_the_bias_the_gain_and_the_delay():
    times = np.arange(12_000)[:, None] / 100
    rates = 2 * np.sin(times * [0.7, 1.1, 1.7] + [0, 1, 2])
    truth = [POSE]
    for half_turn in Rotation.from_rotvec(np.repeat(rates, 2, axis=0) / 200):
        truth.append(truth[-1] * half_turn)
    middles = Rotation.concatenate(truth[1::2])
    gyr, acc, mag = simulated(middles, rates)
    bias, gain = np.radians([1, -2, 0.5]), np.array([[10, 4, 0], [0, -8, 0], [-5, 0, 6]]) / 1000
    gyr = np.linalg.solve(np.eye(3) - gain, (gyr + bias).T).T

    result = attitude(gyr[2:], acc[2:], mag[:-2], rate=100)  # mag is two rows late
    close(result.bias, bias, 3e-4)
    close(result.state.gain, gain, 5e-4)
    close(result.state.delay, 0.02, 1e-3)
    assert degrees_off(result.quaternion[-1], truth[-1]) < 0.3


def test_chunks_and_single_samples_give_the_same_bits_and_compile_nothing():
    gyr, acc, mag = real_rows(slice(3500, 6000))
    mag[1::3], dt = np.nan, np.random.default_rng(0).uniform(0.9, 1.1, len(gyr)) / RATE
    whole = attitude(gyr, acc, mag, dt=dt)
    parts, so_far = [], None
    chunks = [slice(start, start + 25) for start in range(50, 1000, 25)]
    with checking.compilations() as compiled:
        for rows in [slice(0), *range(50), *chunks, slice(0), slice(1000, None)]:
            quaternion, _, so_far = attitude(
                gyr[rows], acc[rows], mag[rows], dt=dt[rows], state=so_far
            )
            assert quaternion.shape == (*gyr[rows].shape[:-1], 4)
            parts.append(quaternion)
    assert not compiled
    same_trees((np.vstack(parts), so_far), (whole.quaternion, whole.state))


def test_a_live_state_may_be_changed_or_used_twice():
    gyr, acc, mag = real_rows(slice(5000, 5100))
    start = attitude(gyr[1:], acc[1:], mag[1:], rate=RATE).state
    start.bias[0] = 0.1
    sample = functools.partial(attitude, gyr[0], acc[0], mag[0], rate=RATE)
    results = [sample(state=x) for x in (start, start, start._asdict())]
    same_trees(results[:2], 2 * results[2:])
    close(results[0].bias[0], 0.1, 1e-3)


def test_a_live_sample_may_come_in_any_container():
    gyr, acc, mag = real_rows(slice(5000, 5100))
    start = attitude(gyr[1:], acc[1:], mag[1:], rate=RATE).state
    sample = np.float32([gyr[0], acc[0].round(), mag[0].round()])
    expected = attitude(*sample, rate=100, state=start._asdict())
    for rate, given in [
        (100, sample.tolist()),
        (np.float32(100), [tuple(sample[0]), *sample[1:].astype("i2")]),
        (np.array(100), map(pd.Series, sample)),
    ]:
        same_trees(attitude(*given, rate=rate, state=start), expected)
    for bad, message in [([1, 2], "shape"), (np.ones((3, 1)), "shape"), ([1j, 0, 0], "real")]:
        with pytest.raises((TypeError, ValueError), match=f"acc must .*{message}"):
            attitude(sample[0], bad, rate=100, state=start)


def test_a_live_reading_past_float32_is_missing():
    gyr, acc, mag = real_rows(slice(5000, 5100))
    start = attitude(gyr[1:], acc[1:], mag[1:], rate=RATE).state
    huge, missing = (
        attitude(gyr[0], np.full(3, x), mag[0], rate=RATE, state=start) for x in (1e300, np.nan)
    )
    same_trees(huge, missing)


def test_a_live_state_goes_on_under_a_trace():
    gyr, acc, mag = real_rows(slice(5000, 5100))
    start = attitude(gyr[1:], acc[1:], mag[1:], rate=RATE).state
    sample = functools.partial(attitude, gyr[0], acc[0], mag[0], state=start)
    for traced in (lambda _: sample(dt=0.01), lambda dt: sample(dt=dt)):
        assert jax.eval_shape(traced, 0.01).quaternion.shape == (4,)


def test_every_container_and_unit_gives_the_same_result():
    gyr, acc, mag = real_rows(slice(3500, 4500))
    acc, mag = np.round(200 * acc), np.round(50 * mag)
    acc[7, 1] = mag[5, 1] = np.nan
    expected = attitude(gyr, acc, mag, rate=100)
    counts = [np.ma.masked_array(np.nan_to_num(x), np.isnan(x)).astype("i2") for x in (acc, mag)]
    frames = [pd.DataFrame(x).astype("Int16") for x in (acc, mag)]
    for given, dt in [
        ([x.tolist() for x in (gyr, acc, mag)], [0.01] * 1000),
        ([gyr.astype(">f8"), *counts], 0.01),
        ([pd.DataFrame(gyr), *frames], pd.Series(pd.to_timedelta([10] * 1000, "ms"))),
        ([jnp.asarray(x) for x in (gyr, acc, mag)], jnp.asarray(0.01)),
    ]:
        same_trees(attitude(*given, dt=dt), expected)
    close(attitude(gyr, 1e30 * acc, 1e-30 * mag, rate=100).quaternion, expected.quaternion, 1e-4)


@pytest.mark.parametrize("sensor", [ACC, MAG])
@pytest.mark.parametrize("size", [1e-30, 0.15, 4912, 1e30])
def test_one_wild_reading_at_rest_is_soon_forgotten(sensor, size):
    for row in [0, 1, 50] if sensor == ACC else [0, 1, 50, 480, 700]:
        given = at_rest(1000)
        given[sensor][row] = size, 0, 0
        assert degrees_off(attitude(*given, rate=100).quaternion[400:], POSE).max() < 0.5


def test_it_recovers_from_a_turn_that_never_happened():
    gyr, acc, mag = at_rest(2000)
    gyr[300:304] = 60, 0, 20
    off = degrees_off(attitude(gyr, acc, mag, rate=100).quaternion, POSE)
    assert off[304] > 90
    assert off[1500:].max() < 1


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("offline", [False, True])
def test_upside_down_with_no_magnetometer_it_stands_still(noise, offline):
    gyr, acc, _ = at_rest(1000, Rotation.from_quat([1, 0, 0, 0]), noise)
    found = attitude(gyr, acc, rate=100, offline=offline).quaternion
    assert degrees_off(found, rotation(found[0])).max() < 1
    close(rotation(found[-1]).apply([0, 0, -1]), [0, 0, 1], 2e-3)


def test_a_bias_and_missing_readings_cost_little():
    gyr, acc, mag = real_rows()
    gyr += np.radians(1)
    gyr[5000], gyr[7000, 1], gyr[9000] = np.nan, np.inf, 500
    acc[:3], acc[6000:6010], acc[8000, 2] = 0, np.nan, -np.inf
    mag[np.arange(len(mag)) % 5 > 0] = np.nan  # a slow magnetometer
    assert errors(attitude(gyr, acc, mag, rate=RATE).quaternion)[0] < 0.64 + 0.2


@pytest.mark.parametrize("lost", [10, 500])
def test_it_goes_on_after_dropped_rows(lost):
    kept, end = np.r_[3000:7000, 7000 + lost : 12_000], slice(10_000, 12_000)
    found = attitude(*real_rows(kept), dt=np.diff(kept, prepend=2999) / RATE).quaternion
    assert errors(found[-2000:], rows=end)[0] < 1.5


def wild_rows(seed, count=4096):
    """Runs of readings and steps of every size, some of them not finite."""
    rng = np.random.default_rng(seed)
    gyr, acc, mag, dt = *at_rest(count), np.full((count, 1), 0.01)
    for column in gyr, acc, mag, dt:
        length, share = rng.choice([1, 8, 256]), rng.choice([0, 0.05, 0.5, 1])
        exponents = rng.choice([(-45, 40), (-2, 2), (1, 1.8), (-8, -3)])
        shape = count // length, column.shape[1]
        entries = rng.choice([-1, 1, 0, np.nan, np.inf], shape, p=[0.4, 0.4, 0.18, 0.01, 0.01])
        runs = entries * 10 ** rng.uniform(*exponents, (shape[0], 1))
        chosen = np.repeat(rng.random(shape[0]) < share, length)
        column[chosen] = np.repeat(runs, length, axis=0)[chosen]
    return readings.Row(gyr, acc, mag, dt[:, 0])


@pytest.mark.parametrize("seeds", [range(12), checking.slow(range(12, 300))], ids=["few", "many"])
def test_no_reading_makes_the_state_nan(seeds):
    """It goes round the public call, which would refuse much of this."""
    for seed in seeds:
        results = scanning.scan(stages.step, state.initial_state("f4"), wild_rows(seed), 6)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results)), seed


def test_a_covariance_that_rounding_has_spoilt_starts_anew():
    given = at_rest(1000)
    sound = attitude(*given, rate=100).state
    spoilt = sound._replace(covariance=np.full((18, 18), -1e30, "f4"))
    assert degrees_off(attitude(*given, rate=100, state=spoilt).quaternion[-1], POSE) < 0.5


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rate": None}, ValueError, "Give one of rate"),
        ({"dt": 0.01}, ValueError, "Give one of rate"),
        ({"rate": 0.01}, ValueError, "goes to dt="),
        ({"rate": np.nan}, ValueError, "rate must be at least 1"),
        ({"rate": None, "dt": [0, 1, 1, 1]}, ValueError, "got 0 in row 0"),
        ({"rate": None, "dt": [1, 1, np.nan, 1]}, ValueError, "got nan in row 2"),
        ({"rate": None, "dt": np.array([1, "NaT", 1, 1], "m8[ms]")}, ValueError, "nan in row 1"),
        ({"rate": None, "dt": -1}, ValueError, "dt must be positive"),
        ({"rate": None, "dt": [1, 1, 1]}, ValueError, r"dt must have shape \(\) or \(4,\)"),
        ({"gyr": np.ones((3, 4))}, ValueError, r"gyr must have shape \(3,\) or \(T, 3\)"),
        ({"mag": np.ones((2, 3))}, ValueError, r"mag must have shape \(4, 3\)"),
        ({"acc": np.ones((4, 3), complex)}, TypeError, "acc must be real"),
        ({"offline": True, "state": {}}, ValueError, "takes no state"),
        ({"state": {"arr_0": 1}}, ValueError, r"np.savez\(path, \*\*"),
        ({"state": "state.npz"}, TypeError, "what np.load gives"),
        ({"state": state.initial_state("f4")._replace(bias=[0])}, ValueError, "state.bias must"),
        ({"state": state.initial_state("f4")._replace(delay=np.nan)}, ValueError, "not finite"),
    ],
)
def test_a_bad_argument_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        attitude(**{"gyr": np.zeros((4, 3)), "acc": np.ones((4, 3)), "rate": 100} | changes)


def test_on_a_machine_with_an_accelerator_each_call_goes_to_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    place = scanning._on_a_cpu(lambda: jax.default_device.value)
    assert [place(), place()] == 2 * jax.devices("cpu")[:1]
    assert jax.default_device.value is None


def test_memory_does_not_grow_beyond_the_output():
    gyr, acc, _ = at_rest(30_000)
    attitude(gyr[0], acc[0], rate=100)
    tracemalloc.start()
    try:
        output = attitude(gyr, acc, rate=100).quaternion
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - output.nbytes < 200_000  # one float32 copy of gyr would take 360,000


def test_under_jit_vmap_and_scan_it_is_the_same_and_a_refusal_is_nan():
    gyr, acc, mag = (np.stack([x] * 4) for x in real_rows(slice(6000, 6200)))
    dt = np.full((4, 200), 1 / RATE, "f4")
    gyr[1], dt[2, 199], dt[3] = 100 * np.sign(gyr[1]), 0, 10

    def sample_by_sample(*columns):
        def step(so_far, row):
            result = attitude(*row[:3], dt=row[3], state=so_far)
            return result.state, result.quaternion

        no_rows = np.zeros((0, 3))
        return jax.lax.scan(step, attitude(no_rows, no_rows, rate=1).state, columns)

    states, found = jax.jit(jax.vmap(sample_by_sample))(gyr, acc, mag, dt)
    close(found[0], attitude(gyr[0], acc[0], mag[0], rate=RATE).quaternion)
    assert np.isnan(found[1:, -1]).all()
    assert all(np.isfinite(leaf).all() for leaf in states)


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.slow
def test_the_gradient_is_finite_and_right(offline):
    """Also at an exact rest, upside down, with a vertical field, and where readings are missing."""
    moving = np.stack(real_rows(slice(6000, 6300)))
    still = np.zeros_like(moving)
    still[1:, :, 2] = -9.8
    for given in moving, still:
        given[GYR, 5], given[ACC, [0, 9]], given[MAG, [0, 20]] = np.nan, 0, np.inf
        given[ACC, 50] = 1e9

    def outcome(given, rate=RATE):
        return attitude(*given, rate=rate, offline=offline).quaternion[100:].mean()

    gradient = jax.jit(jax.grad(outcome, (0, 1)))
    assert all(np.isfinite(part).all() for part in gradient(still, RATE))
    by_reading, by_rate = gradient(moving, RATE)
    change = np.zeros_like(moving)
    change[GYR, 250:, 0] = change[ACC, 100:150, 1] = change[MAG, 100:, 2] = 0.01
    difference = (outcome(moving + change) - outcome(moving - change)) / 2
    close((np.asarray(by_reading) * change).sum(), difference, 0, 0.02)
    close(by_rate, (outcome(moving, RATE + 0.1) - outcome(moving, RATE - 0.1)) / 0.2, 0, 0.02)
    checking.assert_exact_products(outcome, moving)


@pytest.mark.slow
def test_in_double_precision_and_on_a_mesh_and_for_accelerators(x64):
    given = [x.astype(float) for x in real_rows(slice(6000, 6200))]
    double, single = (attitude(*x, rate=RATE) for x in (given, real_rows(slice(6000, 6200))))
    assert (double.quaternion.dtype, single.quaternion.dtype) == (np.float64, np.float32)
    assert attitude(*given, rate=RATE, state=single.state).quaternion.dtype == np.float32
    close(single.quaternion, double.quaternion)
    close(jax.jit(lambda: attitude(*given, rate=RATE))().quaternion, double.quaternion, 1e-12)

    def smoothed(*given):
        return attitude(*given, rate=RATE, offline=True).quaternion

    mesh = jax.make_mesh((2,), ("sensors",), axis_types=(jax.sharding.AxisType.Auto,))
    spec = jax.P("sensors")
    sharded = jax.jit(jax.shard_map(jax.vmap(smoothed), mesh=mesh, in_specs=spec, out_specs=spec))
    close(np.array(sharded(*(np.stack([x, x]) for x in given)))[1], smoothed(*given), 1e-12)
    checking.assert_lowers_for_accelerators(smoothed, *given)


@pytest.mark.slow
def test_hours_at_rest_change_nothing():
    """The sensor lies for two hours where the recording starts, with the noise it has there."""
    given = real_rows()
    start = [x[:3000] for x in given]
    shuffled = np.random.default_rng(0).integers(3000, size=int(2 * 3600 * RATE))
    rested = attitude(*(x[shuffled] for x in start), rate=RATE)
    assert degrees_off(rested.quaternion[6000:], rotation(rested.quaternion[6000])).max() < 0.5
    close(rested.state.gain, 0, 1e-4)
    close(errors(attitude(*given, rate=RATE, state=rested.state).quaternion), (0.64, 0.35), 0.1)
