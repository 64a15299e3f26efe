"""Functions of one Hermitian matrix through its eigenvalues, differentiable at ties.

JAX differentiates eigenvectors, which is NaN at a repeated eigenvalue. Here they are constants:
`decompose` carries the motion of the eigenvalues, and `matrix_function` adds that of the vectors
by divided differences. So the eigenvalues may only feed functions that treat them all alike.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from matrix_online._backend import kernel, tuning
from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._backend.platforms import on_cpu, one_at_a_time
from matrix_online._backend.transforms import first_order_only
from matrix_online._backend.tuning import Method
from matrix_online._linalg import arrays


class Spectrum(NamedTuple):
    values: Array  # rising
    vectors: Array  # columns

    def part(self, index: int | slice) -> "Spectrum":
        """Of a stack."""
        return Spectrum(self.values[index], self.vectors[index])


def tie_tolerance(dtype: DTypeLike) -> float:
    """Eigenvalues this close, relative to the largest in size, count as equal."""
    return 2e-6 if epsilon(dtype) > 1e-10 else 1e-12


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def decompose(a: Array, method: Method = "eigh") -> Spectrum:
    """The eigenpairs. A non-finite matrix never reaches the solver, and has NaN eigenvalues."""
    if kernel.chosen(method, "decompose", len(a), a.dtype):
        return on_cpu(_natively, _by_eigh)(a)
    return _by_eigh(a)


def _natively(a: Array) -> Spectrum:
    row = jax.ShapeDtypeStruct(a.shape[:1], real_dtype(a.dtype))
    _, (vectors, values) = kernel.call("decompose", a, results=(a, row))
    return Spectrum(values, vectors)


def _by_eigh(a: Array) -> Spectrum:
    finite = jnp.isfinite(a).all()
    safe = jnp.where(finite, arrays.hermitian_part(a), 0)
    # Some solvers square the entries, so those are brought near 1 first. The scaling is exact.
    size = arrays.power_of_two_below(jnp.maximum(jnp.abs(safe.real), jnp.abs(safe.imag)).max())
    in_pairs = tuning.default_platform() == "cuda" and len(a) <= tuning.PAIRED_EIGH_UP_TO
    solve = one_at_a_time(_eigh_of_a_pair if in_pairs else _eigh)
    values, vectors = solve(arrays.scale(1 / size, safe))
    return Spectrum(jnp.where(finite, size * values, jnp.nan), vectors)


def _eigh(a: Array) -> Spectrum:
    return Spectrum(*jnp.linalg.eigh(a, symmetrize_input=False))


@jax.custom_batching.custom_vmap
def _eigh_of_a_pair(a: Array) -> Spectrum:
    """Takes a GPU's solver for stacks, which is the quicker one."""
    return _eigh(jnp.stack([a, a])).part(0)


@_eigh_of_a_pair.def_vmap
def _eigh_of_a_stack(size: int, batched: list[bool], a: Array) -> tuple[Spectrum, Any]:
    spectra = jax.tree.map(lambda x: x[None], _eigh_of_a_pair(a[0])) if size == 1 else _eigh(a)
    return spectra, Spectrum._make([True, True])


@decompose.defjvp
def _decompose_jvp(
    method: Method, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Spectrum, Spectrum]:
    spectrum = decompose(first_order_only(primals[0]), method)
    motion = diagonal_in(tangents[0], spectrum.vectors)
    return spectrum, Spectrum(motion, jnp.zeros_like(spectrum.vectors))


def diagonal_in(a: Array, basis: Array) -> Array:
    return (basis.conj() * arrays.matmul(a, basis)).real.sum(0)


def compose(vectors: Array, values: Array) -> Array:
    return arrays.matmul(vectors * values.astype(vectors.dtype)[None, :], arrays.adjoint(vectors))


def in_bases(a: Array, left: Array, right: Array) -> Array:
    return arrays.matmul(arrays.adjoint(left), arrays.matmul(a, right))


@jax.custom_jvp
def matrix_function(a: Array, vectors: Array, images: Array, slopes: Array) -> Array:
    """The matrix with the eigenvectors of `a` and the eigenvalues `images`.

    `slopes[j, k]` is the divided difference of the images between eigenvalues j and k. Only
    derivatives read `a` and `slopes`.
    """
    return compose(vectors, images)


@matrix_function.defjvp
def _matrix_function_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    _, vectors, images, slopes = primals
    d_a, _, d_images, _ = tangents
    turning = slopes.astype(vectors.dtype) * in_bases(arrays.hermitian_part(d_a), vectors, vectors)
    diagonal = jnp.eye(len(images), dtype=bool)
    motion = jnp.where(diagonal, d_images.astype(vectors.dtype)[None, :], turning)
    change = arrays.matmul(vectors, arrays.matmul(motion, arrays.adjoint(vectors)))
    return compose(vectors, images), change


def differences(values: Array) -> Array:
    return values[:, None] - values[None, :]


def exponential_slopes(exponents: Array, images: Array) -> Array:
    """Divided differences of images = constant * exp(exponents), with no cancellation."""
    gap = jnp.abs(differences(exponents))
    safe = jnp.where(gap > 0, gap, 1)
    larger = jnp.maximum(images[:, None], images[None, :])
    return larger * jnp.where(gap > 0, -jnp.expm1(-safe) / safe, 1)


def divided_differences(values: Array, images: Array, derivatives: ArrayLike = 0.0) -> Array:
    """Divided differences of any images; a tie takes the derivative."""
    gap = differences(values)
    tied = jnp.abs(gap) <= tie_tolerance(values.dtype) * jnp.abs(values).max()
    limits = jnp.broadcast_to(derivatives, gap.shape)
    return jnp.where(tied, limits, differences(images) / jnp.where(tied, 1, gap))


def softmax_matrix(a: Array, spectrum: Spectrum, temperature: ArrayLike = 1.0) -> Array:
    """exp(a / temperature) / its trace."""
    # Near the dtype's limit, a difference would overflow, and XLA's 1 / temperature underflow.
    unit = jnp.where(jnp.greater(temperature, 1), 0.25, 1)
    values = unit * spectrum.values
    exponents = (values - values[-1]) / (unit * temperature)
    images = jax.nn.softmax(exponents)
    slopes = exponential_slopes(exponents, images) / temperature
    return matrix_function(a, spectrum.vectors, images, slopes)


def logarithm(a: Array, spectrum: Spectrum, kernel: ArrayLike = False) -> Array:
    """ln a, taken as 0 on the eigenvectors that `kernel` marks."""
    values = jnp.where(kernel, 1, spectrum.values)
    logs = jnp.log(values)
    slopes = 1 / exponential_slopes(logs, values)
    return matrix_function(a, spectrum.vectors, logs, slopes)


def top_shares(values: Array, rank: int) -> Array:
    """1 for each of the top `rank` eigenvalues; those tied with the last share what is left."""
    last = values[-rank]
    tied = jnp.abs(values - last) <= tie_tolerance(values.dtype) * jnp.abs(values).max()
    above = (values > last) & ~tied
    share = (rank - above.sum(dtype=values.dtype)) / tied.sum(dtype=values.dtype)
    return jnp.where(above, 1, jnp.where(tied, share, 0 * last))


def top_projector(a: Array, spectrum: Spectrum, rank: int) -> Array:
    shares = top_shares(spectrum.values, rank)
    slopes = divided_differences(spectrum.values, shares)
    return matrix_function(a, spectrum.vectors, shares, slopes)
