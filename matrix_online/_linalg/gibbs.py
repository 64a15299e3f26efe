"""Gibbs states and their mixtures, by the kernel that suits the method, platform and size."""

import functools
import math
from collections.abc import Callable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online._linalg import tuning
from matrix_online._linalg.arrays import epsilon, scale, unit_trace, weighted_sum
from matrix_online._linalg.exponential import (
    exponentiate,
    library_product,
    summed_product,
    unrolled_product,
)
from matrix_online._linalg.spectral import decompose, softmax_matrix
from matrix_online._linalg.transforms import differentiated_as, merging_vmap, varying_like

Method = Literal["auto", "eigh", "matmul"]
METHODS = get_args(Method)
Kernel = Callable[..., tuple[Array, Array]]


def gibbs_states(exponents: Array, method: Method) -> tuple[Array, Array]:
    """exp(A) / tr exp(A) and ln tr exp(A), for each A of a stack `(n, d, d)`."""
    return _dispatch(method, _by_eigh, _by_batched_products, _on_cpu, exponents)


def gibbs_state(exponent: Array, method: Method) -> Array:
    return unit_trace(gibbs_states(exponent[None], method)[0][0])


def gibbs_mixture(
    exponents: Array, log_weights: Array, ceilings: Array, method: Method
) -> tuple[Array, Array]:
    """sum_k weight_k exp(A_k) scaled to trace one, and each ln tr exp(A_k).

    `ceilings` are upper bounds on those log-partitions. A term that they prove to be under the
    rounding of the sum may be skipped; its ceiling is then returned for its log-partition.
    The exponents must have norms under 1e12.
    """
    tiny = exponents.shape[-1] <= tuning.BATCH_LAST_UP_TO
    mixture, log_partitions = _dispatch(
        method,
        functools.partial(_mix_all, _by_eigh),
        functools.partial(_mix_all, _by_batched_products),
        functools.partial(_mix_all, _on_cpu) if tiny else _mix_live,
        exponents,
        log_weights,
        ceilings,
    )
    return unit_trace(mixture), log_partitions


def _dispatch(
    method: Method, by_eigh: Kernel, batched: Kernel, on_cpu: Kernel, *operands: Array
) -> tuple[Array, Array]:
    if method == "eigh":
        return by_eigh(*operands)
    if method == "matmul":
        kernels = {"cpu": on_cpu, "default": batched}
    else:
        kernels = {"default": by_eigh} | {
            platform: on_cpu if platform == "cpu" else batched
            for platform, crossovers in tuning.MEASURED.items()
            if operands[0].shape[-1] <= crossovers.matmul[operands[0].dtype.name]
        }
    return differentiated_as(functools.partial(lax.platform_dependent, **kernels), by_eigh)(
        *operands
    )


@jax.vmap
def _by_eigh(exponent: Array) -> tuple[Array, Array]:
    spectrum = decompose(exponent)
    return softmax_matrix(exponent, spectrum), jax.nn.logsumexp(spectrum.values)


def _by_batched_products(exponents: Array) -> tuple[Array, Array]:
    """For accelerators: each step is one product over the whole stack."""
    return jax.vmap(lambda a: exponentiate(a, library_product))(exponents)


def _one_on_cpu(exponent: Array, moderate: bool = False) -> tuple[Array, Array]:
    small = len(exponent) <= tuning.UNROLLED_EXPONENTIAL_UP_TO
    return exponentiate(exponent, unrolled_product if small else library_product, moderate=moderate)


def _batch_last(exponents: Array) -> tuple[Array, Array]:
    if len(exponents) * exponents.size <= tuning.SUMMED_PRODUCT_UP_TO:
        return exponentiate(exponents, summed_product, per_trip=3)
    return exponentiate(exponents, unrolled_product)


@merging_vmap
def _on_cpu(exponents: Array) -> tuple[Array, Array]:
    """Tiny matrices fill the vector lanes; larger ones take turns, each with its own count."""
    count, dim, _ = exponents.shape
    if count <= 1 or dim > tuning.BATCH_LAST_UP_TO:
        return lax.map(_one_on_cpu, exponents)
    tiles = math.ceil(count / tuning.BATCH_LAST_TILE)
    width = tuning.LANES * math.ceil(count / tiles / tuning.LANES)
    padded = jnp.pad(exponents, ((0, tiles * width - count), (0, 0), (0, 0)))
    lanes = jnp.moveaxis(padded.reshape(tiles, width, dim, dim), 1, -1)
    states, log_partitions = lax.map(_batch_last, lanes)
    return jnp.moveaxis(states, -1, 1).reshape(-1, dim, dim)[:count], log_partitions.ravel()[:count]


def _mix_all(
    kernel: Kernel, exponents: Array, log_weights: Array, ceilings: Array
) -> tuple[Array, Array]:
    states, log_partitions = kernel(exponents)
    return weighted_sum(jax.nn.softmax(log_weights + log_partitions), states), log_partitions


@jax.custom_batching.sequential_vmap  # batched, every stream would pay for the slowest one
def _mix_live(exponents: Array, log_weights: Array, ceilings: Array) -> tuple[Array, Array]:
    """Adds terms from the highest ceiling down, until the rest cannot change the sum."""
    Carry = tuple[Array, Array, Array, Array]
    negligible = math.log(epsilon(exponents.dtype))

    def any_left(carry: Carry) -> Array:
        _, log_total, pending, _ = carry
        return pending.max() > log_total + negligible

    def add_next(carry: Carry) -> Carry:
        mixture, log_total, pending, log_partitions = carry
        k = pending.argmax()
        exponent = lax.dynamic_index_in_dim(exponents, k, keepdims=False)
        state, log_partition = _one_on_cpu(exponent, moderate=True)
        log_term = lax.dynamic_index_in_dim(log_weights, k, keepdims=False) + log_partition
        share = jax.nn.sigmoid(log_term - log_total)
        this = jnp.arange(len(pending)) == k
        return (
            scale(1 - share, mixture) + scale(share, state),
            jnp.logaddexp(log_total, log_term),
            jnp.where(this, -jnp.inf, pending),
            jnp.where(this, log_partition, log_partitions),
        )

    nothing = jnp.array(-jnp.inf, ceilings.dtype)
    start = (jnp.zeros_like(exponents[0]), nothing, log_weights + ceilings, ceilings)
    mixture, _, _, log_partitions = lax.while_loop(
        any_left, add_next, varying_like(start, exponents, log_weights, ceilings)
    )
    return mixture, log_partitions
