"""`tomography.fit` beside other fitters, and `minimize` on small smooth functions."""

import functools
import importlib.util
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import matrix_online as mo
from benchmarks import tomography_rivals as rivals
from benchmarks.registry import suite, table
from benchmarks.tables import markdown
from benchmarks.timing import Effort, Row, peak_so_far

SHOTS, GAP = 1000, 0.1
CASES = [(2, "random"), (4, "random"), (4, "GHZ"), (6, "random"), (6, "GHZ")]
CASES += [(8, "random"), (8, "GHZ")]
# For each number of qubits, the gradients after which a rival is stopped.
MOST_STEPS = {2: 3000, 4: 3000, 6: 3000, 8: 300}
ITERATIONS = {"R rho R": rivals.r_rho_r, "projection": rivals.accelerated_projection}
# The most qubits at which each is run.
QISKIT = {"linear_inversion": 6, "cvxpy_gaussian_lstsq": 4}


def experiment(qubits: int, state: str) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The true state, all the bases, and their counts."""
    rng, dim = np.random.default_rng(0), 2**qubits
    v, noise = rng.standard_normal(dim) + 1j * rng.standard_normal(dim), 0.05
    if state == "GHZ":
        v, noise = np.isin(np.arange(dim), [0, dim - 1]) + 0j, 0.02
    truth = (1 - noise) * np.outer(v, v.conj()) / np.vdot(v, v).real + noise * np.eye(dim) / dim
    bases = ["".join(letters) for letters in itertools.product("XYZ", repeat=qubits)]
    return truth, bases, rng.multinomial(SHOTS, mo.tomography.probabilities(truth, bases))


def as_dictionaries(bases: list[str], counts: np.ndarray) -> dict[str, dict[str, int]]:
    return {
        basis: {f"{i:0{len(basis)}b}": int(row[i]) for i in np.flatnonzero(row)}
        for basis, row in zip(bases, counts, strict=True)
    }


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def _warm(call: Callable[[], Any]) -> tuple[float, Any]:
    """The median of five calls, or one if it is slow."""
    seconds, result = timed(call)
    others = [timed(call)[0] for _ in range(4 if seconds < 0.2 else 0)]
    return float(np.median([seconds, *others])), result


@suite
def tomography(effort: Effort) -> Iterator[Row]:
    return itertools.starmap(compare, CASES[:2] if effort.quick else CASES)


def compare(qubits: int, state: str) -> Row:
    return first_fit(qubits, state) | {"rivals": dict(_rivals(qubits, state))}


def first_fit(qubits: int, state: str) -> Row:
    """In a process of its own, for a cold first call and a true peak of memory."""
    command = [sys.executable, "-m", "benchmarks.tomography", str(qubits), state]
    return json.loads(subprocess.check_output(command))


def _fit_from_dictionaries(qubits: int, state: str) -> Row:
    jax.config.update("jax_enable_compilation_cache", False)
    truth, bases, counts = experiment(qubits, state)
    as_from_qiskit = as_dictionaries(bases, counts)
    first, result = timed(lambda: mo.tomography.fit(as_from_qiskit))
    peak = peak_so_far()
    reading = _warm(lambda: mo.tomography.likelihood(as_from_qiskit))[0]
    again = _warm(lambda: mo.tomography.fit((bases, counts)))[0]
    seconds = again - _warm(lambda: mo.tomography.likelihood((bases, counts)))[0]
    found = _outcome(seconds, result.play, truth, steps=int(result.steps), gap=float(result.gap))
    costs = {"first_seconds": first, "reading_seconds": reading, "bytes": peak}
    return {"qubits": qubits, "state": state, "fit": found, **costs}


def _rivals(qubits: int, state: str) -> Iterator[tuple[str, Row]]:
    truth, bases, counts = experiment(qubits, state)
    with jax.enable_x64():
        f = jax.device_put(mo.tomography.likelihood((bases, counts)))
        for name, method in ITERATIONS.items():
            call = functools.partial(method, f, 2**qubits, GAP)
            jax.block_until_ready(call(0))  # compiles
            seconds, stop = _warm(functools.partial(call, MOST_STEPS[qubits]))
            steps, gap = int(stop.steps), float(stop.gap)
            yield name, _outcome(seconds, stop.play, truth, steps=steps, gap=gap)
    for name, most in QISKIT.items():
        if qubits <= most and all(map(importlib.util.find_spec, ("qiskit_experiments", "cvxpy"))):
            yield name, _outcome(*_warm(rivals.qiskit_fitter(name, bases, counts)), truth)


def _outcome(seconds: float, play: Any, truth: np.ndarray, **more: Any) -> Row:
    distance = np.abs(np.linalg.eigvalsh(np.asarray(play) - truth)).sum() / 2
    return {"seconds": seconds, "distance": float(distance), **more}


def _cost(found: Row) -> str:
    cost = f"{found['steps']:,} ({found['seconds']:.2g} s)"
    return cost if found["gap"] <= GAP else f"gap {found['gap']:.3g} after {cost}"


@table
def tomography_table(rows: list[Row]) -> str:
    header = ["qubits", "state", "`fit`", r"$R \rho R$", "accelerated projection"]
    return markdown(
        [*header, "reading, s", "first `fit`, s", "its peak, MB"],
        (
            [
                *(r["qubits"], r["state"], _cost(r["fit"])),
                *(_cost(r["rivals"][name]) for name in ITERATIONS),
                *(r["reading_seconds"], r["first_seconds"], r["bytes"] / 1e6),
            ]
            for r in rows
        ),
    )


@table
def qiskit_table(rows: list[Row]) -> str:
    def cell(found: Row | None) -> str:
        return f"{found['distance']:.4f} ({found['seconds']:.2g} s)" if found else "not run"

    return markdown(
        ["qubits", "state", "`fit`", *(f"`{name}`" for name in QISKIT)],
        (
            [r["qubits"], r["state"], cell(r["fit"]), *(cell(r["rivals"].get(n)) for n in QISKIT)]
            for r in rows
            if r["qubits"] <= max(QISKIT.values())
        ),
    )


def smooth_functions(seed: int, dim: int = 16) -> dict[str, Callable[[Any], Any]]:
    """The same three programs for each seed, with other data."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((301, dim, dim)) + 1j * rng.standard_normal((301, dim, dim))
    C, *measured = (noise + noise.conj().mT) / (4 * dim**0.5)
    probes, factor = np.array(measured), noise[0, :, :3] / np.linalg.norm(noise[0, :, :3])

    temperature = [0.1, 0.2, 0.05, 1.0, 0.01][seed % 5]

    def readings(W: Any) -> Any:
        return (probes.conj() * W[None]).real.sum((1, 2))

    def with_entropy(W: Any) -> Any:
        weights = jnp.linalg.eigvalsh(W)
        return jnp.vdot(C, W).real + temperature * weights @ jnp.log(weights)

    seen = readings(factor @ factor.conj().T) + 0.01 * rng.standard_normal(300)
    return {
        "linear": lambda W: jnp.vdot(C, W).real,
        "least squares": lambda W: ((readings(W) - seen) ** 2).sum(),
        "linear, with an entropy": with_entropy,
    }


@suite
def minimize(effort: Effort) -> Iterator[Row]:
    """Each function has a process of its own, so that its first call compiles all that it needs."""
    for name in smooth_functions(0):
        command = [sys.executable, "-m", "benchmarks.tomography", name]
        yield json.loads(subprocess.check_output(command))


def _minimize_again_and_again(name: str) -> Row:
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_enable_x64", True)
    solve = functools.partial(mo.minimize, dim=16, tolerance=1e-6)
    runs = [timed(functools.partial(solve, smooth_functions(i)[name])) for i in range(10)]
    return {
        "function": name,
        "steps": [int(result.steps) for _, result in runs],
        "gap": max(float(result.gap) for _, result in runs),
        "seconds": [seconds for seconds, _ in runs],
    }


@table
def minimize_table(rows: list[Row]) -> str:
    def line(row: Row) -> list[Any]:
        first, second = row["seconds"][:2]
        steps = f"{min(row['steps'])} to {max(row['steps'])}"
        return [row["function"], steps, row["gap"], first, second]

    header = ["function", "gradients", "largest gap", "first call, s", "second call, s"]
    return markdown(header, map(line, rows))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [qubits, state]:
            print(json.dumps(_fit_from_dictionaries(int(qubits), state)))
        case [name]:
            print(json.dumps(_minimize_again_and_again(name)))
