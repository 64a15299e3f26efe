"""Why a round is rejected. Compiled code cannot raise, so it passes one of these codes."""

import enum

import jax.numpy as jnp
from jax import Array


class Fault(enum.IntEnum):
    NONE = 0
    NOT_FINITE = 1
    NOT_HERMITIAN = 2
    OUT_OF_RANGE = 3
    ZERO_VECTOR = 4
    OTHER_INSTANCE = 5
    OVERFLOW = 6


CAUSES = {
    Fault.NOT_FINITE: "the loss is not finite: it holds NaN or infinity, in the state's dtype",
    Fault.NOT_HERMITIAN: "the loss is not Hermitian (symmetric), beyond rounding",
    Fault.OUT_OF_RANGE: "the loss has an eigenvalue outside loss_range",
    Fault.ZERO_VECTOR: "x or y is a zero vector, which has no direction",
    Fault.OTHER_INSTANCE: "x differs from the first x, and the learner has fixed_instance=True",
    Fault.OVERFLOW: "the update is not finite: a sum overflowed, or a hyperparameter is invalid",
}


def first_fault(*tests: tuple[Array | bool, Fault | Array]) -> Array:
    """The fault of the first test that did not pass."""
    code = jnp.int32(0)
    for passed, fault in reversed(tests):
        code = jnp.where(passed, code, jnp.int32(fault))
    return code
