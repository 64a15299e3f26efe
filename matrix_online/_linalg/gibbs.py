"""Gibbs states, by the solver that suits the method, platform and size."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend import kernel, transforms, tuning
from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._backend.platforms import looping_vmap, on_cpu
from matrix_online._backend.tuning import Method
from matrix_online._linalg import arrays
from matrix_online._linalg.exponential import Centred, exponentiate, polynomials_for_kernel
from matrix_online._linalg.spectral import decompose, softmax_matrix

Solver = Callable[[Array], tuple[Array, Array]]  # as `gibbs_states` is


def gibbs_states(exponents: Array, method: Method, is_block: bool = False) -> tuple[Array, Array]:
    """exp(A) / tr exp(A) and ln tr exp(A), for each A of a stack `(n, d, d)`.

    A loop of squarings makes a GPU wait for the host. Large matrices are worth that, and so is
    the long stack of a block.
    """
    dim, dtype = exponents.shape[-1], exponents.dtype
    if method == "eigh":
        return by_eigh(exponents)
    is_worth_a_loop = is_block or dim > tuning.FIXED_SQUARINGS_UP_TO
    solvers: dict[str, Solver] = {
        "cpu": _by_products_on_cpu,
        "cuda": _by_batched_products if is_worth_a_loop else _by_fixed_products,
        "default": _by_batched_products if method == "matmul" else by_eigh,
    }
    if method != "matmul" and not tuning.products_win("cpu", dim, dtype):
        solvers["cpu"] = by_eigh
    if method != "matmul" and not tuning.products_win("cuda", dim, dtype) and not is_block:
        solvers["cuda"] = by_eigh
    fast: Solver = functools.partial(lax.platform_dependent, **solvers)
    if kernel.chosen(method, "gibbs", dim, dtype):
        fast = on_cpu(_natively, fast)
    return transforms.differentiated_as(fast, _smooth(method, exponents))(exponents)


def has_native_derivatives(method: Method, dim: int, dtype: np.dtype) -> bool:
    """Whether derivatives take the kernel's products. Where it cannot run, they are still right."""
    return tuning.default_platform() == "cpu" and kernel.chosen(method, "gibbs", dim, dtype)


def _smooth(method: Method, exponents: Array) -> Solver:
    """The solver that a derivative takes."""
    native = has_native_derivatives(method, exponents.shape[-1], exponents.dtype)
    return jax.vmap(smooth_gibbs_state) if native else by_eigh


@jax.custom_jvp
def smooth_gibbs_state(exponent: Array) -> tuple[Array, Array]:
    """One Gibbs state and its log-partition, with derivatives by the kernel's products."""
    state, log_partition = on_cpu(_natively, by_eigh)(exponent[None])
    return state[0], log_partition[0]


@smooth_gibbs_state.defjvp
def _smooth_gibbs_state_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    exponent, (direction,) = transforms.first_order_only(primals[0]), tangents
    state, log_partition = smooth_gibbs_state(exponent)

    def natively(exponent: Array, direction: Array) -> Array:
        polynomials = polynomials_for_kernel(exponent.dtype)
        return kernel.call(
            "slope", (exponent, direction), results=exponent, polynomials=polynomials
        )[1]

    def in_jax(exponent: Array, direction: Array) -> Array:
        return jax.jvp(by_eigh, (exponent[None],), (direction[None],))[1][0][0]

    motion = transforms.self_adjoint(
        functools.partial(on_cpu(natively, in_jax), exponent), direction
    )
    return (state, log_partition), (motion, arrays.inner(state, direction))


def exact_gibbs_states(exponents: Array, method: Method, is_block: bool = False) -> Array:
    """exp(A) / tr exp(A) for each A of a stack, however far below the rest some axes lie."""

    def without_dead_axes(exponents: Array) -> Array:
        exponents, live = jax.vmap(_live_part)(exponents)
        return arrays.unit_trace(jnp.where(live, gibbs_states(exponents, method, is_block)[0], 0))

    def smooth(exponents: Array) -> Array:
        return arrays.unit_trace(_smooth(method, exponents)(exponents)[0])

    return transforms.differentiated_as(without_dead_axes, smooth)(exponents)


def _live_part(a: Array) -> tuple[Array, Array]:
    """`a` with its dead rows and columns set to 0, and a mask of the entries that are left.

    A diagonal entry far below the top one gets no weight, but every method would round the rest by
    eps times its depth. It is dead if its ties to the other axes matter less than that.
    """
    a = arrays.shift(a, -a.diagonal().real.max())
    depth = -a.diagonal().real
    ties = jnp.where(jnp.eye(len(a), dtype=bool), 0, jnp.abs(a)).sum(1)
    loosely_tied = (ties / depth) * (ties + 1) < epsilon(a.dtype) * depth
    dead = loosely_tied & (depth - ties > -math.log(jnp.finfo(a.dtype).tiny))
    live = ~dead[:, None] & ~dead[None, :]
    return jnp.where(live, a, 0), live


@jax.vmap
def _natively(exponent: Array) -> tuple[Array, Array]:
    number = jax.ShapeDtypeStruct((), real_dtype(exponent.dtype))
    polynomials = polynomials_for_kernel(exponent.dtype)
    return kernel.call("gibbs", exponent, results=(exponent, number), polynomials=polynomials)[1]


@jax.vmap
def by_eigh(exponent: Array) -> tuple[Array, Array]:
    spectrum = decompose(exponent)
    return softmax_matrix(exponent, spectrum), jax.nn.logsumexp(spectrum.values)


def _by_batched_products(exponents: Array) -> tuple[Array, Array]:
    """For accelerators: each step is one product over the whole stack."""
    return jax.vmap(exponentiate)(exponents)


@jax.vmap
def _by_fixed_products(exponent: Array) -> tuple[Array, Array]:
    """With no wait for the host. What it takes off a huge exponent is under that one's rounding."""
    A = Centred.of(exponent)
    temperature = jnp.maximum(A.least_temperature(), 1)
    state, log_partition = A.exponentiate_in_fixed_steps(temperature)
    return state, A.mean + temperature * log_partition


def _by_products_on_cpu(exponents: Array) -> tuple[Array, Array]:
    """Tiny matrices go together. Larger ones take turns, each with its own number of squarings."""
    dim = exponents.shape[-1]
    one = functools.partial(exponentiate, unrolled=dim <= tuning.UNROLLED_EXPONENTIAL_UP_TO)
    each = one if dim <= tuning.BATCHED_EXPONENTIAL_UP_TO else looping_vmap(one)
    return jax.vmap(each)(exponents)
