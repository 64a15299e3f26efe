"""A small training problem, and the loops that the optimiser's tests share.

They reuse the optimiser's step for each kind of learner, shape and dtype. Only `scanned_path`
compiles a program in each call.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import matrix_online as mo
from tests.support import data

TARGET = data.density(3).astype(np.float32)
START = np.eye(3, dtype=np.float32) / 3
ADAHEDGE = mo.as_optax(mo.AdaHedge(3))
HEDGE = mo.Hedge(3, learning_rate=1)
AVERAGING = mo.as_optax(HEDGE, average=True)
G = np.diag(np.float32([1, 0, 0.5]))
AFTER_TWO = np.diag([0.090031, 0.665241, 0.244728])  # HEDGE's play after G and G


def distance(params):
    return sum(
        jnp.sum(jnp.abs(leaf - TARGET.astype(leaf.dtype)) ** 2) for leaf in jax.tree.leaves(params)
    )


def train(opt, params, steps, objective=distance, state=None):
    gradient = jax.jit(lambda params: jax.tree.map(jnp.conj, jax.grad(objective)(params)))
    for _ in range(steps):
        params, state = follow(opt, [gradient(params)], params, state)
    return params, state


def path(opt, params, steps, gradient):
    """The parameters after each step, for `gradient(params, step)`."""
    state, found = None, []
    for step in range(steps):
        params, state = follow(opt, [gradient(params, step)], params, state)
        found.append(params)
    return np.array(found)


def scanned_path(opt, params, steps, gradient):
    """`path` under `lax.scan`, for an optimiser that traces its step anyway."""

    def step(carry, count):
        carry = follow(opt, [gradient(carry[0], count)], *carry)
        return carry, carry[0]

    return np.asarray(jax.lax.scan(step, (params, opt.init(params)), np.arange(steps))[1])


def follow(opt, grads, params=START, state=None):
    state = opt.init(params) if state is None else state
    for grad in grads:
        updates, state = opt.update(grad, state, params)
        params = optax.apply_updates(params, updates)
    return params, state


def descend(opt, params, steps, state=None):
    """`train` on `distance`, outside `jit`."""
    for _ in range(steps):
        grads = jax.tree.map(lambda leaf: 2 * (np.asarray(leaf) - TARGET), params)
        params, state = follow(opt, [grads], params, state)
    return params, state


def stack_of(*four):
    return np.float32(four).reshape(2, 2, 3, 3)
