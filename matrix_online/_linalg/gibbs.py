"""Gibbs states and their mixtures, by the kernel that suits the method, platform and size."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from matrix_online._backend import kernel, tuning
from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._backend.platforms import looping_vmap, on_cpu
from matrix_online._backend.transforms import (
    differentiated_as,
    first_order_only,
    merging_vmap,
    self_adjoint,
    varying_like,
)
from matrix_online._backend.tuning import Method
from matrix_online._linalg.arrays import inner, scale, shift, unit_trace, weighted_sum
from matrix_online._linalg.exponential import Centred, exponentiate, polynomials_for_kernel
from matrix_online._linalg.spectral import decompose, softmax_matrix

Kernel = Callable[..., tuple[Array, Array]]

# Floor on a skipped rate's bound, below the largest; any lower, and its increments are lost to
# rounding, so that the rate could never come back.
_MAX_LOG_PARTITION_LAG = 128.0


def gibbs_states(exponents: Array, method: Method) -> tuple[Array, Array]:
    """exp(A) / tr exp(A) and ln tr exp(A), for each A of a stack `(n, d, d)`."""
    in_jax = functools.partial(
        _dispatch, method, lambda kernel: kernel, _by_products_on_cpu, _by_fixed_products
    )
    if not kernel.chosen(method, "gibbs", exponents.shape[-1], exponents.dtype):
        return in_jax(exponents)
    return differentiated_as(on_cpu(_natively, in_jax), _smooth(method, exponents))(exponents)


def has_native_derivatives(method: Method, dim: int, dtype: np.dtype) -> bool:
    """Whether derivatives take the kernel's products. Where it cannot run, they are still right."""
    return tuning.default_platform() == "cpu" and kernel.chosen(method, "gibbs", dim, dtype)


def _smooth(method: Method, exponents: Array) -> Kernel:
    """The kernel for Gibbs states that a derivative takes."""
    native = has_native_derivatives(method, exponents.shape[-1], exponents.dtype)
    return jax.vmap(smooth_gibbs_state) if native else _by_eigh


@jax.custom_jvp
def smooth_gibbs_state(exponent: Array) -> tuple[Array, Array]:
    """One Gibbs state and its log-partition, with derivatives by the kernel's products."""
    state, log_partition = on_cpu(_natively, _by_eigh)(exponent[None])
    return state[0], log_partition[0]


@smooth_gibbs_state.defjvp
def _smooth_gibbs_state_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    exponent, (direction,) = first_order_only(primals[0]), tangents
    state, log_partition = smooth_gibbs_state(exponent)

    def natively(exponent: Array, direction: Array) -> Array:
        polynomials = polynomials_for_kernel(exponent.dtype)
        return kernel.call(
            "slope", (exponent, direction), results=exponent, polynomials=polynomials
        )[1]

    def in_jax(exponent: Array, direction: Array) -> Array:
        return jax.jvp(_by_eigh, (exponent[None],), (direction[None],))[1][0][0]

    motion = self_adjoint(functools.partial(on_cpu(natively, in_jax), exponent), direction)
    return (state, log_partition), (motion, inner(state, direction))


def exact_gibbs_states(exponents: Array, method: Method) -> Array:
    """exp(A) / tr exp(A) for each A of a stack, however far below the rest some axes lie."""

    def without_dead_axes(exponents: Array) -> Array:
        exponents, live = jax.vmap(_live_part)(exponents)
        return unit_trace(jnp.where(live, gibbs_states(exponents, method)[0], 0))

    def smooth(exponents: Array) -> Array:
        return unit_trace(_smooth(method, exponents)(exponents)[0])

    return differentiated_as(without_dead_axes, smooth)(exponents)


def _live_part(a: Array) -> tuple[Array, Array]:
    """`a` with its dead rows and columns set to 0, and a mask of the entries that are left.

    A diagonal entry far below the top one gets no weight, but every method would round the rest by
    eps times its depth. It is dead if its ties to the other axes matter less than that.
    """
    a = shift(a, -a.diagonal().real.max())
    depth = -a.diagonal().real
    ties = jnp.where(jnp.eye(len(a), dtype=bool), 0, jnp.abs(a)).sum(1)
    loosely_tied = (ties / depth) * (ties + 1) < epsilon(a.dtype) * depth
    dead = loosely_tied & (depth - ties > -math.log(jnp.finfo(a.dtype).tiny))
    live = ~dead[:, None] & ~dead[None, :]
    return jnp.where(live, a, 0), live


def log_partitions(exponents: Array) -> Array:
    """Each ln tr exp(A) of a stack, as exactly as it can be had."""
    return _by_eigh(exponents)[1]


def mix_gibbs(
    exponents: Array,
    rates: Array,
    log_weights: Array,
    last_log_partitions: Array,
    discount: ArrayLike,
    method: Method,
) -> tuple[Array, Array]:
    """sum_k weight_k exp(A_k) scaled to trace one, and each ln tr exp(A_k). Norms under 1e12.

    A round of Squint or iProd raises a log-partition by at most its rate, and then the discount
    scales it at most, by convexity. That gives each a ceiling. A term that its ceiling proves to be
    under the rounding of the sum may be skipped; the ceiling is then returned in its place.
    """
    floor = last_log_partitions.max() - _MAX_LOG_PARTITION_LAG
    ceilings = (jnp.maximum(last_log_partitions, floor) + rates) * jnp.asarray(
        discount, rates.dtype
    )
    tiny = exponents.shape[-1] <= tuning.BATCHED_EXPONENTIAL_UP_TO
    mixture, log_z = _dispatch(
        method,
        lambda kernel: functools.partial(_mix_all, kernel),
        functools.partial(_mix_all, _by_products_on_cpu) if tiny else _mix_live,
        _by_eigh,
        exponents,
        log_weights,
        ceilings,
    )
    return unit_trace(mixture), log_z


def _dispatch(
    method: Method,
    job: Callable[[Kernel], Kernel],
    for_cpu: Kernel,
    for_few: Kernel,
    *operands: Array,
) -> tuple[Array, Array]:
    """`job` makes the wanted function from a kernel for Gibbs states. `for_cpu` uses products.
    A GPU gives a small stack to the kernel `for_few`, and any stack beyond the sizes in the table.

    In JAX alone, "native" means what "auto" does.
    """
    plain = job(_by_eigh)
    if method == "eigh":
        return plain(*operands)
    if method == "matmul":
        kernels = {"cpu": for_cpu, "default": job(_by_batched_products)}
    else:
        kernels = {"default": plain, "cuda": job(for_few)} | {
            platform: for_cpu
            if platform == "cpu"
            else job(_by_size_of_stack(row.matmul_from_stack, for_few))
            for platform, row in tuning.TABLE.items()
            if operands[0].shape[-1] <= row.matmul.get(operands[0].dtype.name, 0)
        }
    fast = functools.partial(lax.platform_dependent, **kernels)
    return differentiated_as(fast, job(_smooth(method, operands[0])))(*operands)


def _by_size_of_stack(least: int, for_few: Kernel) -> Kernel:
    """A loop of squarings makes an accelerator wait for the host. A large stack makes up for
    that."""

    def by_size(stack: Array) -> tuple[Array, Array]:
        large = not jax.export.is_symbolic_dim(stack.shape[0]) and len(stack) >= least
        return (_by_batched_products if large else for_few)(stack)

    return merging_vmap(by_size)


@jax.vmap
def _natively(exponent: Array) -> tuple[Array, Array]:
    number = jax.ShapeDtypeStruct((), real_dtype(exponent.dtype))
    polynomials = polynomials_for_kernel(exponent.dtype)
    return kernel.call("gibbs", exponent, results=(exponent, number), polynomials=polynomials)[1]


@jax.vmap
def _by_eigh(exponent: Array) -> tuple[Array, Array]:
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


def _one_by_products(exponent: Array, moderate: bool = False) -> tuple[Array, Array]:
    small = len(exponent) <= tuning.UNROLLED_EXPONENTIAL_UP_TO
    return exponentiate(exponent, unrolled=small, moderate=moderate)


def _by_products_on_cpu(exponents: Array) -> tuple[Array, Array]:
    """Tiny matrices go together. Larger ones take turns, each with its own number of squarings."""
    tiny = exponents.shape[-1] <= tuning.BATCHED_EXPONENTIAL_UP_TO
    return jax.vmap(_one_by_products if tiny else looping_vmap(_one_by_products))(exponents)


def _mix_all(
    kernel: Kernel, exponents: Array, log_weights: Array, ceilings: Array
) -> tuple[Array, Array]:
    states, log_partitions = kernel(exponents)
    return weighted_sum(jax.nn.softmax(log_weights + log_partitions), states), log_partitions


@looping_vmap  # batched, every stream would pay for the slowest one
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
        state, log_partition = _one_by_products(exponent, moderate=True)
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
