"""Squint and iProd as the paper writes them: one batched `eigh` a round, and no input checks.

The round is written once, against the functions that NumPy, JAX and PyTorch share.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import matrix_online as mo
from benchmarks.timing import on_cpu

Plain = tuple[Any, ...]  # the play, then S and Q for Squint, or the exponents for iProd


def _mix(xp: Any, exponents: Any, rates: Any, masses: Any) -> Any:
    values, vectors = xp.linalg.eigh(exponents)
    weights = (masses * rates)[:, None] * xp.exp(values - values.max())
    return ((vectors * (weights / weights.sum())[:, None, :]) @ vectors.mT).sum(0)


def _squint(xp: Any, constants: Plain, state: Plain, loss: Any) -> tuple[Plain, Any]:
    (identity, rates, masses), (play, first, second) = constants, state
    paid = (play * loss).sum()
    regret = paid * identity - loss
    first, second = first + regret, second + regret @ regret
    column = rates[:, None, None]
    return (_mix(xp, column * first - column**2 * second, rates, masses), first, second), paid


def _iprod(xp: Any, constants: Plain, state: Plain, loss: Any) -> tuple[Plain, Any]:
    (_, rates, masses), (play, exponents) = constants, state
    paid = (play * loss).sum()
    values, vectors = xp.linalg.eigh(loss)
    logs = xp.log1p(rates[:, None] * (paid - values))
    exponents = exponents + (vectors * logs[:, None, :]) @ vectors.mT
    return (_mix(xp, exponents, rates, masses), exponents), paid


def plain_form(learner: Any, state: mo.State) -> tuple[Callable[..., Any], Plain, Plain]:
    """The plain round, its constants, and the plain state that stands where `state` does."""
    dtype, sums = state.play.dtype, state.private.sums
    in_double = (np.eye(learner.dim), learner.grid.rates, learner.grid.masses)
    constants = tuple(x.astype(dtype) for x in in_double)
    if isinstance(learner, mo.Squint):
        return _squint, constants, (state.play, sums.regret.total, sums.squares.total)
    return _iprod, constants, (state.play, sums.logarithms.total)


@functools.partial(jax.jit, static_argnums=0)
def jax_scan(round_: Callable[..., Any], constants: Plain, state: Plain, losses: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return jax.lax.scan(functools.partial(round_, jnp, constants), state, losses)[0][0]


def python_loop(
    xp: Any, round_: Callable[..., Any], constants: Plain, state: Plain, losses: Any
) -> Any:
    for loss in losses:
        state, _ = round_(xp, constants, state, loss)
    return state[0]


def rivals(learner: Any, state: mo.State, losses: jax.Array) -> dict[str, Callable[[], Any]]:
    """Each baseline that can run on the default device, as a call that gives the last play."""
    round_, *arguments = plain_form(learner, state)
    on_host = jax.tree.map(np.array, (*arguments, losses))
    calls: dict[str, Callable[[], Any]] = {"jax": lambda: jax_scan(round_, *arguments, losses)}
    if on_cpu():
        calls["numpy"] = lambda: python_loop(np, round_, *on_host)
    if importlib.util.find_spec("torch"):
        import torch

        if on_cpu() or torch.cuda.is_available():
            place = functools.partial(torch.as_tensor, device="cpu" if on_cpu() else "cuda")
            tensors = jax.tree.map(place, on_host)
            calls["torch"] = lambda: python_loop(torch, round_, *tensors).cpu().numpy()
    return calls


def reference_play(learner: Any, state: mo.State, losses: Any) -> np.ndarray:
    """The last play in float64, from the same state."""
    round_, *arguments = plain_form(learner, state)
    return python_loop(
        np, round_, *jax.tree.map(lambda x: np.asarray(x, float), (*arguments, losses))
    )
