"""The leading eigenpairs of a scatter, quickly, and without losing the small ones.

An eigensolver's error is relative to the largest eigenvalue. Where a wanted one is far smaller, as
when features have mixed units, these functions take the slower way of a singular value
decomposition, whose error is relative to the square root of the largest.

Of a symmetric matrix, only the upper triangle is computed for certain, and only that is read.
"""

import numpy as np
from scipy import linalg

_WIDEST_RANGE = 1e-8  # of the wanted eigenvalues, for which an eigensolver keeps eight digits
# SciPy can compute one triangle, and only some eigenvectors. But it and NumPy each have their own
# threads, which slow each other when calls alternate. So smaller matrices stay with NumPy.
_SCIPY_FROM = 400


def gram(Z: np.ndarray, plus: np.ndarray | None = None) -> np.ndarray:
    """Z Z^T + plus, in a new array."""
    if len(Z) < _SCIPY_FROM:
        return Z @ Z.T if plus is None else Z @ Z.T + plus
    transposed = Z.flags.c_contiguous  # BLAS reads by columns, so this saves a copy
    onto = {} if plus is None else {"beta": 1.0, "c": plus}
    return linalg.blas.dsyrk(1.0, Z.T if transposed else Z, trans=transposed, **onto)


def left_singular(
    Z: np.ndarray, rank: int, count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` left singular vectors of Z, and their squared singular values.

    The first `rank` of them are accurate even if they are small.
    """
    if len(Z) <= Z.shape[1]:
        squares, vectors = _top_eigenpairs(gram(Z), count or len(Z))
        if _is_narrow(squares[:rank]):
            return vectors, squares
        Z = np.transpose(np.linalg.qr(Z.T, mode="r"))  # square, with the same left singular vectors
    vectors, values, _ = np.linalg.svd(Z, full_matrices=False)
    return vectors[:, :count], values[:count] ** 2


def axes_of_rows(Z: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The top eigenvalues of Z^T Z, and its eigenvectors as rows."""
    return axes_of_orthogonal_rows(left_singular(Z, rank, rank)[0].T @ Z, rank)


def axes_of_orthogonal_rows(Z: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The same for rows that are orthogonal up to rounding, longest first."""
    Z = np.pad(Z, ((0, rank - len(Z)), (0, 0))) if len(Z) < rank else Z[:rank]
    squares = np.einsum("ij,ij->i", Z, Z)
    if squares[-1] > 1e-4 * squares[0]:
        return squares, Z / np.sqrt(squares)[:, None]
    basis, triangle = np.linalg.qr(Z.T)  # which also completes the basis where rows are 0
    return triangle.diagonal() ** 2, basis.T


def axes_of_scatter(C: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The top eigenvalues of C, and its eigenvectors as rows."""
    squares, vectors = _top_eigenpairs(C, rank)
    if _is_narrow(squares):
        return squares, vectors.T
    # Each entry is accurate beside its two diagonal entries. So scale those to 1, factor, and
    # scale back: the factor's rows have the same scatter, and have not been squared.
    sizes = np.sqrt(np.where(C.diagonal() > 0, C.diagonal(), 1))
    triangle, pivots, found, _ = linalg.lapack.dpstrf(C / sizes / sizes[:, None])
    factor = np.triu(triangle[: max(found, 1)])[:, np.argsort(pivots)]
    return axes_of_rows(factor * sizes, rank)


def _is_narrow(squares: np.ndarray) -> bool:
    return bool(squares[-1] >= _WIDEST_RANGE * squares[0])


def _top_eigenpairs(A: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, falling, and eigenvectors as columns."""
    size, values = len(A), np.zeros(0)
    if size >= max(_SCIPY_FROM, 5 * count):
        wanted = size - count, size - 1
        values, vectors = linalg.eigh(A, lower=False, subset_by_index=wanted, check_finite=False)
    if len(values) < count:  # LAPACK may also return too few of a tied cluster
        values, vectors = np.linalg.eigh(A, "U")
    return np.maximum(values[::-1][:count], 0), np.ascontiguousarray(vectors[:, ::-1][:, :count])
