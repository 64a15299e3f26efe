"""Decompositions that keep the small components of rows whose features have mixed units.

An eigensolver's error is relative to the largest eigenvalue, so in float32 it loses a variance that
is under a millionth of the largest. The rows themselves still hold it.
"""

import jax.numpy as jnp
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon
from matrix_online._backend.platforms import one_at_a_time
from matrix_online._linalg.arrays import adjoint, matmul, scale
from matrix_online._linalg.spectral import decompose


def _is_resolved(value: Array, largest: Array) -> Array:
    """Whether an eigenvalue keeps a good part of its digits beside the largest."""
    return value >= epsilon(value.dtype) ** 0.6 * largest


def left_singular(Z: Array, rank: int) -> tuple[Array, Array]:
    """The left singular vectors of Z and its squared singular values, falling.

    The first `rank` of them are accurate even if they are small.
    """
    return left_singular_by_gram(matmul(Z, adjoint(Z)), [Z], rank)


def left_singular_by_gram(G: Array, blocks: list[Array], rank: int) -> tuple[Array, Array]:
    """The same for Z in blocks of rows, with G = Z Z^H at hand.

    The eigenvectors U of G turn Z into orthogonal rows, longest first. If the wanted ones are not
    all resolved, the short rows of U^H Z are decomposed again, without the long ones.
    """
    values, vectors = decompose(G, "auto")
    noise = epsilon(G.dtype) ** 4 * values[-1]
    places = jnp.arange(len(G), 0, -1, dtype=values.dtype) / len(G)

    def needs_a_pass(carry: tuple[Array, Array, Array]) -> Array:
        _, squares, largest = carry
        return ~_is_resolved(squares[rank - 1], largest) & (largest > noise)

    def another_pass(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        U, squares, largest = carry
        is_long = _is_resolved(squares, largest)
        is_held = is_long[:, None] | is_long[None, :]
        # Rounding leaves a little of each long row in the short ones. A QR factor splits that off.
        R = _qr(matmul(adjoint(U), jnp.concatenate(blocks)).T)[1]
        short = jnp.where(is_held[: len(R)], 0, R).T
        H = matmul(short, adjoint(short))
        size = jnp.maximum(jnp.trace(H).real, jnp.finfo(G.dtype).tiny)
        # Distinct eigenvalues above all the others keep the long rows as they are.
        held = jnp.diag(jnp.where(is_long, 2 + places, 0)).astype(H.dtype)
        values, turn = decompose(scale(1 / size, H) + held, "auto")
        turn = jnp.where(is_held, jnp.eye(len(H), dtype=H.dtype), turn[:, ::-1])
        return matmul(U, turn), jnp.where(is_long, squares, size * values[::-1]), size

    first = vectors[:, ::-1], values[::-1], values[-1]
    U, squares, _ = lax.while_loop(needs_a_pass, another_pass, first)
    return U, jnp.maximum(squares, 0)


def top_rows_of_scatter(C: Array, rank: int) -> Array:
    """Orthogonal rows Y, longest first, such that Y^T conj(Y) is the top of C.

    Each entry of C is accurate beside its two diagonal entries. So scale those to 1, factor, and
    scale back: the factor's rows have the same scatter, and have not been squared.
    """
    diagonal = jnp.diagonal(C).real
    sizes = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    values, vectors = decompose(scale(1 / sizes, scale(1 / sizes, C).T).T)
    roots = jnp.sqrt(jnp.where(values > epsilon(C.dtype) * values[-1], values, 0))
    factor = scale(roots, scale(jnp.sqrt(diagonal), vectors).T)
    return matmul(adjoint(left_singular(factor, rank)[0][:, :rank]), factor)


def graded_basis(columns: Array) -> Array:
    """An orthonormal basis whose small entries are accurate too: QR needs the large rows first."""
    order = jnp.argsort(-jnp.abs(columns).max(1))
    basis = orthonormal_basis(columns[order])
    return basis.at[order].set(basis, unique_indices=True)


def orthonormal_basis(columns: Array) -> Array:
    """By Householder QR, which completes the basis where the columns are dependent or 0."""
    return _qr(columns)[0]


@one_at_a_time
def _qr(columns: Array) -> tuple[Array, Array]:
    Q, R = jnp.linalg.qr(columns)
    return Q, R
